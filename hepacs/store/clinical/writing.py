"""Storing a batch of clinical rows, from whichever way in."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from sqlalchemy import insert, select, update
from sqlalchemy.orm import Session

from hepacs.clinical.identity import PatientIdentity
from hepacs.clinical.observation import ClinicalRow, Observation, Versions
from hepacs.clinical.variable import Timing
from hepacs.clinical.vocabulary import VARIABLES
from hepacs.errors import InputError
from hepacs.store.base import batches, now
from hepacs.store.clinical import patients
from hepacs.store.clinical.reading import current_versions
from hepacs.store.clinical.tables import Patient, StoredObservation


@dataclass
class Stored:
    values: int = 0
    """New, changed or withdrawn."""
    patients: int = 0
    """Those whose data changed."""
    faults: list[str] = field(default_factory=list)
    """One for each row that was refused, with its place."""


def store_rows(
    session: Session,
    rows: Sequence[ClinicalRow],
    *,
    correct_identity: bool = False,
    whole_of_source: str | None = None,
) -> Stored:
    """Store every row that can be, and reissue once for the patients whose data changed.

    A row with another birth date or sex than its patient's is refused, unless `correct_identity` is set.
    With `whole_of_source`, the rows are all that this source has of their patients: the rest is withdrawn.
    """
    patients.lock(session)
    stored = Stored()
    known = _known_patients(session, rows)
    before: dict[int, dict[Observation, int]] = defaultdict(dict)
    for row_id, owner, observation in current_versions(session, {each.id for each in known.values()}):
        before[owner][observation] = row_id
    arriving: dict[Patient, list[Observation]] = {}
    changed: set[Patient] = set()
    tomorrow = dt.date.today() + dt.timedelta(days=1)
    for row in rows:
        try:
            _check_dates(row.observations, tomorrow)
            if (patient := known.get(row.patient.key)) is None:
                row.patient.check_storable()
                if not (row.observations or row.patient.birth_date or row.patient.sex):
                    continue
                patient = known[row.patient.key] = Patient(
                    patient_id=row.patient.patient_id, issuer=row.patient.issuer
                )
                session.add(patient)
            if row.patient.birth_date or row.patient.sex:
                # Where no values are on record, there are none to mix up.
                if patient in arriving or (before.get(patient.id) and not correct_identity):
                    _check_traits(row, patient)
                if patients.take_traits(patient, row.patient):
                    changed.add(patient)
            arriving.setdefault(patient, []).extend(row.observations)
        except InputError as error:
            stored.faults.append(f"{row.place}: {error}.")
    session.flush()

    retired, added = [], []
    for patient, observations in arriving.items():
        old = before[patient.id]
        versions = Versions(each for each in old if each.source != whole_of_source)
        for observation in observations:
            versions.add(observation)
        retired += [row_id for observation, row_id in old.items() if observation not in versions.newest]
        added += [_as_row(patient.id, each) for each in versions.newest if each not in old]
        if differences := {fact[:2] for fact in _facts(old) ^ _facts(versions.newest)}:
            stored.values += len(differences)
            changed.add(patient)
    for batch in batches(retired):
        session.execute(
            update(StoredObservation).where(StoredObservation.id.in_(batch)).values(replaced_at=now())
        )
    for new_rows in batches(added):
        session.connection().execute(insert(StoredObservation).values(received_at=now()), new_rows)
    patients.reissue(session, [patient.id for patient in changed])
    stored.patients = len(changed)
    return stored


def _known_patients(session: Session, rows: Sequence[ClinicalRow]) -> dict[tuple[str, str], Patient]:
    """For each identifier and issuer on record, the patient who holds its data."""
    keys = {row.patient.key for row in rows}
    known = {}
    for batch in batches({patient_id for patient_id, _ in keys if patient_id.isprintable()}):
        for patient in session.scalars(select(Patient).where(Patient.patient_id.in_(batch))).all():
            if (key := (patient.patient_id, patient.issuer)) in keys:
                known[key] = patients.survivor_of(session, patient)
    return known


def _check_dates(observations: list[Observation], latest: dt.date) -> None:
    for observation in observations:
        variable = VARIABLES[observation.variable]
        if observation.taken is None:
            if observation.value is not None and variable.timing in (Timing.CURRENT, Timing.FINDING):
                raise InputError(f"{variable.label} needs a date, or nothing shows which scan it holds for")
        elif observation.taken.date() > latest:
            raise InputError("the date is in the future")


def _check_traits(row: ClinicalRow, patient: Patient) -> None:
    on_record = PatientIdentity(patient.patient_id, patient.issuer, patient.birth_date, patient.sex)
    if trait := row.patient.conflict_with(on_record):
        raise InputError(f"another {trait} is on record for this patient ID")


def _facts(observations: Iterable[Observation]) -> set[tuple[object, ...]]:
    """What a report can rest on. The same value again, or its confirmation, changes none of it."""
    return {
        (each.variable, each.taken, each.value, each.comparator, each.of_scan)
        for each in observations
        if each.value is not None
    }


def _as_row(owner: int, observation: Observation) -> dict[str, object]:
    value = observation.value
    return {
        "patient": owner,
        "variable": observation.variable,
        "number": None if isinstance(value, bool | str) else value,
        "flag": value if isinstance(value, bool) else None,
        "text": value if isinstance(value, str) else None,
        "comparator": observation.comparator,
        "taken": observation.taken,
        "issued": observation.issued,
        "standing": observation.standing.value,
        "reference": observation.reference,
        "of_scan": observation.of_scan,
        "source": observation.source,
    }
