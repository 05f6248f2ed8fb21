"""Clinical data in the job database. Whatever changes it also reissues the reports that may rest on it."""

from hepacs.store.clinical.entry import record_typed
from hepacs.store.clinical.merging import merge_patients
from hepacs.store.clinical.patients import correct_identity, erase_patient
from hepacs.store.clinical.reading import (
    observations_of_patient,
    pin_findings,
    record_of_result,
    stored_follow_up,
    stored_record,
)
from hepacs.store.clinical.writing import store_rows

__all__ = [
    "correct_identity",
    "erase_patient",
    "merge_patients",
    "observations_of_patient",
    "pin_findings",
    "record_of_result",
    "record_typed",
    "store_rows",
    "stored_follow_up",
    "stored_record",
]
