"""From the database to the record of one scan."""

import datetime as dt
import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from hepacs.clinical import selection
from hepacs.clinical.identity import PatientIdentity
from hepacs.clinical.observation import Observation, Standing
from hepacs.clinical.record import ClinicalRecord
from hepacs.store.base import batches
from hepacs.store.clinical import patients
from hepacs.store.clinical.tables import StoredObservation

UNMATCHED = (
    "a record has this patient ID, but only one side names an issuer and no birth date confirms the match; "
    "set clinical.local_issuer"
)

log = logging.getLogger(__name__)


def stored_record(
    session: Session,
    patient: PatientIdentity,
    scan_date: dt.date | None,
    window_days: int = selection.DEFAULT_WINDOW_DAYS,
    local_issuer: str = "",
) -> ClinicalRecord:
    """The values that hold for a scan. Raises NeedsReview on a conflict of birth date or sex."""
    own = patients.same_person(session, patient, local_issuer)
    completed = patient
    for each in own:
        completed = completed.completed_by(patients.identity_of(session, each))
    observations = [each for _, _, each in current_versions(session, [each.id for each in own])]
    traits = selection.traits_of(completed, scan_date, "patient record")
    traits += selection.traits_of(patient, scan_date, selection.HEADER)
    record = selection.select(observations, patient, scan_date, window_days, traits)
    # Until the site names its own issuer, a record that differs only by a missing one may be this patient's.
    doubtful = [
        each
        for each in patients.with_identifier(session, patient.patient_id)
        if not local_issuer and each not in own and not (each.issuer and patient.issuer)
    ]
    if not doubtful:
        return record
    if not own:
        for each in doubtful:
            patient.completed_by(patients.identity_of(session, each))
    log.warning("Clinical data was not used: %s.", UNMATCHED)
    names = {
        each.variable for *_, each in current_versions(session, [p.merged_into or p.id for p in doubtful])
    }
    unmatched = dict.fromkeys(sorted(names - set(record.values)), UNMATCHED)
    return replace(record, unused=unmatched | dict(record.unused))


def observations_of_patient(
    session: Session, patient: PatientIdentity, local_issuer: str = ""
) -> list[Observation]:
    """All the patient's results in their order of arrival. A cancelled one has no value."""
    own = patients.same_person(session, patient, local_issuer)
    return [observation for _, _, observation in current_versions(session, [each.id for each in own])]


def current_versions(session: Session, owners: Iterable[int]) -> Iterator[tuple[int, int, Observation]]:
    """Each result's row, its patient's row, and its newest version."""
    table = StoredObservation.__table__
    for batch in batches(owners):
        query = select(table).where(table.c.patient.in_(batch), table.c.replaced_at.is_(None))
        for row in session.execute(query.order_by(table.c.id)).mappings():
            value = next((row[kind] for kind in ("number", "flag", "text") if row[kind] is not None), None)
            observation = Observation(
                row["variable"],
                value,
                row["source"],
                row["comparator"],
                row["taken"],
                Standing(row["standing"]),
                row["reference"],
                row["issued"],
                row["of_scan"],
            )
            yield row["id"], row["patient"], observation
