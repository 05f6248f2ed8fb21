"""Values that a person types in."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import replace
from itertools import product

from sqlalchemy.orm import Session

from hepacs.clinical.findings import OF_A_LESION
from hepacs.clinical.identity import PatientIdentity
from hepacs.clinical.observation import ClinicalRow, Observation, ResultStatus
from hepacs.clinical.values import observations_of, read_sent_value
from hepacs.clinical.variable import Kind, Timing, Variable
from hepacs.clinical.vocabulary import VARIABLES
from hepacs.domain.errors import FieldErrors, InputError
from hepacs.store.clinical import patients
from hepacs.store.clinical.reading import current_versions, stored_follow_up
from hepacs.store.clinical.tables import StoredObservation
from hepacs.store.clinical.writing import related_records, retire, store_rows
from hepacs.store.tables import Study

_TYPED = "entered by "
_IN_ORDER = (
    *product(("operation_date", "treatment_date"), ("recurrence_date", "death_date", "follow_up_date")),
    *product(("recurrence_date", "follow_up_date"), ("death_date",)),
)


def record_typed(
    session: Session,
    patient: PatientIdentity,
    entries: Mapping[str, str | None],
    person: str,
    *,
    date: dt.date | None = None,
    scan_date: dt.date | None = None,
    study: Study | None = None,
    lesion: str | None = None,
    local_issuer: str = "",
) -> bool:
    """Store all the entries or none, and say whether they changed anything. Raises FieldErrors or InputError.

    An entry is text in the variable's own unit, unless it names another. Empty text is passed over, and None
    withdraws the earlier entry. `date` is that of the laboratory values and the patient's state, and
    `scan_date` that of the findings. What is typed for a `study` replaces what was typed for it before, and
    is erased with it. Its findings hold for no other, and describe the `lesion` with this tracking UID.
    """
    if not person.strip() or not person.isprintable():
        raise InputError("An entry needs the name of the person who makes it.")
    signed = Observation("", None, _TYPED + person, status=ResultStatus.CORRECTED, issued=dt.datetime.now())
    signed = replace(signed, study=study.id if study else None, lesion=lesion)
    observations, faults, corrects_sex = [], {}, False
    for name, text in entries.items():
        if text is not None and not text.strip():
            continue
        try:
            if (variable := VARIABLES.get(name)) is None:
                raise InputError("there is no such variable")
            reading = read_sent_value([variable], text or "", variable.unit)
            if name != "sex":
                observations += observations_of(
                    reading, [variable], "", _dated(signed, variable, date, scan_date)
                )
            elif reading and patient.sex not in (None, reading.value):
                raise InputError("the scan has another sex, which has to be corrected at its source")
            elif reading:
                # It replaces the sex on record, unless the birth date too says that the record is another's.
                on_record = patients.same_person(session, patient, local_issuer)
                corrects_sex = not any(
                    patient.conflict_with(patients.identity_of(session, each)) for each in on_record
                )
                patient = replace(patient, sex=str(reading.value))
        except InputError as error:
            faults[name] = str(error)
    if faults := faults or _contradictions(session, patient, observations, local_issuer):
        raise FieldErrors(faults)
    patients.lock(session)
    corrected = _retire_corrected(session, patient, observations, scan_date, local_issuer) if study else False
    rows = [ClinicalRow(patient, observations, "Nothing was stored")]
    stored = store_rows(session, rows, correct_identity=corrects_sex, local_issuer=local_issuer)
    if stored.faults:
        raise InputError(stored.faults[0])
    return corrected or stored.patients > 0


def _dated(
    entry: Observation, variable: Variable, date: dt.date | None, scan_date: dt.date | None
) -> Observation:
    is_finding = variable.timing is Timing.FINDING
    # Whether there was an earlier therapy depends on which scan is meant.
    of_scan = entry.study is not None and (is_finding or variable.name == "prior_therapy")
    entry = replace(entry, of_scan=of_scan, lesion=entry.lesion if variable.name in OF_A_LESION else None)
    if not of_scan and not variable.timing.ages:
        return entry  # With no date, a person's word on a lasting fact comes before every other source.
    day = scan_date if of_scan or (is_finding and scan_date) else date
    if day is None and not of_scan:
        raise InputError("this value needs a date")
    return replace(entry, taken=dt.datetime.combine(day, dt.time()) if day else None)


def _retire_corrected(
    session: Session,
    patient: PatientIdentity,
    typed: list[Observation],
    scan_date: dt.date | None,
    local_issuer: str,
) -> bool:
    """Retire what was typed for this study, or with its upload, under another date. Says if there was any."""
    owners = related_records(session, patient, local_issuer, amends=False)
    by_name, retired = {each.variable: each for each in typed}, {}
    for row_id, _, old in current_versions(session, set(owners), StoredObservation.source.startswith(_TYPED)):
        if (new := by_name.get(old.variable)) and not old.of_scan and not new.is_version_of(old):
            is_for_study = old.study == new.study or (old.study is None and old.day == scan_date)
            if is_for_study and old.lesion in (None, new.lesion):
                retired[row_id] = old
    retire(session, retired)
    if retired:
        patients.reissue(session, owners, retired.values())
    return bool(retired)


def _contradictions(
    session: Session, patient: PatientIdentity, typed: list[Observation], local_issuer: str
) -> dict[str, str]:
    """The entries of a follow-up that cannot be true beside the others, or beside what is on record."""
    entered = {
        each.variable: each.value for each in typed if VARIABLES[each.variable].timing is Timing.FOLLOW_UP
    }
    if not entered:
        return {}
    known = {
        name: each.value for name, each in stored_follow_up(session, patient, local_issuer).values.items()
    }
    known = {name: value for name, value in (known | entered).items() if value is not None}
    dates = {name: str(value) for name, value in known.items() if VARIABLES[name].kind is Kind.DATE}
    found: list[tuple[tuple[str, ...], str]] = []
    for name, day in dates.items():
        if day > dt.date.today().isoformat():
            found.append(((name,), "this date is in the future"))
        if patient.birth_date and day < patient.birth_date.isoformat():
            found.append(((name,), "this date is before the patient's birth"))
        if known.get(event := name.removesuffix("_date")) is False:
            found.append(((name, event), f"there is a date of {event}, but {event} is recorded as no"))
    for earlier, later in _IN_ORDER:
        if {earlier, later} <= dates.keys() and dates[later] < dates[earlier]:
            labels = [VARIABLES[name].label.lower() for name in (later, earlier)]
            found.append(((earlier, later), f"the {labels[0]} is before the {labels[1]}"))
    return {name: cause for names, cause in found for name in names if entered.get(name) is not None}
