"""Values that a person types in."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import replace

from sqlalchemy.orm import Session

from hepacs.clinical.identity import PatientIdentity
from hepacs.clinical.observation import ClinicalRow, Observation, ResultStatus
from hepacs.clinical.values import observations_of, read_sent_value
from hepacs.clinical.variable import Timing, Variable
from hepacs.clinical.vocabulary import VARIABLES
from hepacs.domain.errors import FieldErrors, InputError
from hepacs.store.clinical.writing import store_rows


def record_typed(
    session: Session,
    patient: PatientIdentity,
    entries: Mapping[str, str | None],
    person: str,
    *,
    date: dt.date | None = None,
    scan_date: dt.date | None = None,
) -> bool:
    """Store all the entries or none, and say whether they changed anything.

    An entry is text in the variable's own unit, unless it names another. Empty text is passed over, and None
    withdraws the earlier entry. `date` is that of the laboratory values and the patient's state. With
    `scan_date`, a reader's findings hold for that scan alone.
    """
    if not person.strip() or not person.isprintable():
        raise InputError("An entry needs the name of the person who makes it.")
    signed = Observation(
        "", None, f"entered by {person}", status=ResultStatus.CORRECTED, issued=dt.datetime.now()
    )
    observations, faults = [], {}
    for name, text in entries.items():
        if text is not None and not text.strip():
            continue
        try:
            if (variable := VARIABLES.get(name)) is None:
                raise InputError("there is no such variable")
            reading = read_sent_value([variable], text or "", variable.unit)
            if name == "sex":
                if reading and patient.sex not in (None, reading.value):
                    raise InputError("the scan has another sex, which has to be corrected at its source")
                patient = replace(patient, sex=str(reading.value)) if reading else patient
            else:
                observations += observations_of(
                    reading, [variable], "", _dated(signed, variable, date, scan_date)
                )
        except InputError as error:
            faults[name] = str(error)
    if faults:
        raise FieldErrors(faults)
    stored = store_rows(session, [ClinicalRow(patient, observations, "Nothing was stored")])
    if stored.faults:
        raise InputError(stored.faults[0])
    return stored.patients > 0


def _dated(
    entry: Observation, variable: Variable, date: dt.date | None, scan_date: dt.date | None
) -> Observation:
    # Whether there was an earlier therapy depends on which scan is meant.
    of_scan = scan_date is not None and (
        variable.timing is Timing.FINDING or variable.name == "prior_therapy"
    )
    if not of_scan and not variable.timing.ages:
        return entry  # With no date, a person's word on a lasting fact comes before every other source.
    if (day := scan_date if of_scan else date) is None:
        raise InputError("this value needs a date")
    return replace(entry, taken=dt.datetime.combine(day, dt.time()), of_scan=of_scan)
