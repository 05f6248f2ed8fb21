"""Storing a batch of clinical rows, from whichever way in."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from sqlalchemy import ColumnElement, false, insert, or_, select, true, update
from sqlalchemy.orm import Session

from hepacs.clinical.observation import ClinicalRow, Observation, Versions
from hepacs.clinical.vocabulary import VARIABLES
from hepacs.domain.errors import InputError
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
    stored, changed = Stored(), set[Patient]()
    known, arriving = _known_patients(session, rows), defaultdict[Patient, list[Observation]](list)
    tomorrow = dt.date.today() + dt.timedelta(days=1)
    for row in rows:
        try:
            _check_dates(row.observations, tomorrow)
            if (patient := known.get(row.patient.key)) is None:
                row.patient.check_storable()
                if not (row.observations or row.patient.birth_date or row.patient.sex):
                    continue
                patient = Patient(patient_id=row.patient.patient_id, issuer=row.patient.issuer)
                session.add(known.setdefault(row.patient.key, patient))
            if row.patient.birth_date or row.patient.sex:
                trait = row.patient.conflict_with(patients.identity_of(session, patient))
                # Where no values are on record, there are none to mix up.
                if trait and (
                    patient in arriving or (not correct_identity and _has_values(session, patient))
                ):
                    raise InputError(f"another {trait} is on record for this patient ID")
                if patients.take_traits(patient, row.patient):
                    changed.add(patient)
            arriving[patient] += row.observations
        except InputError as error:
            stored.faults.append(f"{row.place}: {error}.")
    session.flush()
    changes = _store_versions(session, {each.id: arriving[each] for each in arriving}, whole_of_source)
    reissued = {patient.id for patient in changed} | changes.keys()
    patients.reissue(session, reissued)
    stored.values, stored.patients = sum(changes.values()), len(reissued)
    return stored


def _store_versions(
    session: Session, arriving: Mapping[int, list[Observation]], whole_of_source: str | None
) -> dict[int, int]:
    """Put each patient's observations in place of their earlier versions. Counts the changes, where any."""
    before: dict[int, dict[Observation, int]] = defaultdict(dict)
    wanted = true() if whole_of_source else _may_be_versions(list(chain(*arriving.values())))
    for row_id, owner, observation in current_versions(session, arriving, wanted):
        before[owner][observation] = row_id
    retired, added, changes = [], [], {}
    for owner, observations in arriving.items():
        old = before[owner]
        versions = Versions(each for each in old if each.source != whole_of_source)
        for observation in observations:
            versions.add(observation)
        retired += [row_id for observation, row_id in old.items() if observation not in versions.newest]
        added += [_as_row(owner, each) for each in versions.newest if each not in old]
        if differences := {fact[:2] for fact in _facts(old) ^ _facts(versions.newest)}:
            changes[owner] = len(differences)
    for batch in batches(retired):
        session.execute(
            update(StoredObservation).where(StoredObservation.id.in_(batch)).values(replaced_at=now())
        )
    for new_rows in batches(added):
        session.connection().execute(insert(StoredObservation).values(received_at=now()), new_rows)
    return changes


def _may_be_versions(observations: list[Observation]) -> ColumnElement[bool]:
    """Versions share a time or a reference, so a message need not read its patient's whole history."""
    times = [each.taken for each in observations if each.taken]
    return or_(
        StoredObservation.taken.is_(None),
        StoredObservation.taken.between(min(times), max(times)) if times else false(),
        StoredObservation.reference.in_({each.reference for each in observations} - {""}),
    )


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
            if observation.value is not None and variable.timing.ages:
                raise InputError(f"{variable.label} needs a date, or nothing shows which scan it holds for")
        elif observation.taken.date() > latest:
            raise InputError("the date is in the future")


def _has_values(session: Session, patient: Patient) -> bool:
    return (
        session.scalar(select(StoredObservation.id).filter_by(patient=patient.id, replaced_at=None).limit(1))
        is not None
    )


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
        "standing": observation.status.value,
        "reference": observation.reference,
        "of_scan": observation.of_scan,
        "source": observation.source,
    }
