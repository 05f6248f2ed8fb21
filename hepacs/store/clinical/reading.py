"""From the database to the record of one scan."""

import datetime as dt
import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from hepacs.clinical import selection
from hepacs.clinical.identity import PatientIdentity
from hepacs.clinical.observation import Observation, ResultStatus
from hepacs.clinical.record import ClinicalRecord
from hepacs.clinical.vocabulary.patient import FOLLOW_UP_VARIABLES
from hepacs.settings import Clinical
from hepacs.store.base import batches
from hepacs.store.clinical import patients
from hepacs.store.clinical.tables import Patient, StoredObservation

ON_RECORD = "patient record"
UNMATCHED = (
    "a record has this patient ID, but only one side names an issuer and no birth date confirms the match; "
    "set clinical.local_issuer"
)
_COLUMNS = StoredObservation.__table__.c[
    *("id", "patient", "variable", "number", "flag", "text"),
    *("source", "comparator", "taken", "standing", "reference", "issued", "of_scan"),
]

log = logging.getLogger(__name__)


def stored_record(
    session: Session, patient: PatientIdentity, scan_date: dt.date | None, settings: Clinical
) -> ClinicalRecord:
    """The values that hold for a scan. Raises NeedsReview on a conflict of birth date or sex."""
    own = patients.same_person(session, patient, settings.local_issuer)
    on_record = (patients.identity_of(session, each) for each in own)
    traits = selection.traits_at_scan(patient, on_record, scan_date, ON_RECORD)
    record = selection.select(_observations(session, own), patient, scan_date, settings.window_days, traits)
    if settings.local_issuer:
        return record
    unmatched = dict.fromkeys(sorted(_unmatched(session, patient, own) - set(record.values)), UNMATCHED)
    return replace(record, unused=unmatched | dict(record.unused))


def stored_follow_up(session: Session, patient: PatientIdentity, local_issuer: str) -> ClinicalRecord:
    own, names = patients.same_person(session, patient, local_issuer), [v.name for v in FOLLOW_UP_VARIABLES]
    return selection.follow_up_of(_observations(session, own, StoredObservation.variable.in_(names)))


def observations_of_patient(
    session: Session, patient: PatientIdentity, local_issuer: str = ""
) -> list[Observation]:
    """All the patient's results in their order of arrival. A cancelled one has no value."""
    return _observations(session, patients.same_person(session, patient, local_issuer))


def current_versions(
    session: Session, owners: Iterable[int], *conditions: ColumnElement[bool]
) -> Iterator[tuple[int, int, Observation]]:
    """Each result's row, its patient's row, and its newest version."""
    query = select(*_COLUMNS).where(StoredObservation.replaced_at.is_(None), *conditions)
    for batch in batches(owners):
        of_batch = query.where(StoredObservation.patient.in_(batch)).order_by(StoredObservation.id)
        rows = session.connection().execute(of_batch)
        for row_id, owner, name, number, flag, text, source, bound, taken, status, *rest in rows:
            value = number if number is not None else flag if flag is not None else text
            yield row_id, owner, Observation(name, value, source, bound, taken, ResultStatus(status), *rest)


def _observations(
    session: Session, owners: list[Patient], *conditions: ColumnElement[bool]
) -> list[Observation]:
    survivors = {each.merged_into or each.id for each in owners}
    return [observation for _, _, observation in current_versions(session, survivors, *conditions)]


def _unmatched(session: Session, patient: PatientIdentity, own: list[Patient]) -> set[str]:
    """The variables of records that differ only by a missing issuer, and so may be this patient's."""
    doubtful = [
        each
        for each in patients.with_identifier(session, patient.patient_id)
        if each not in own and not (each.issuer and patient.issuer)
    ]
    if doubtful:
        if not own:
            for each in doubtful:
                patient.completed_by(patients.identity_of(session, each))  # raises on a conflict
        log.warning("Clinical data was not used: %s.", UNMATCHED)
    return {each.variable for each in _observations(session, doubtful)}
