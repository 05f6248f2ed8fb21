"""Erasing a job, or a patient, from everything that hepacs keeps."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from hepacs.clinical.header import identity_of
from hepacs.clinical.identity import PatientIdentity
from hepacs.domain.errors import HepacsError, InputError
from hepacs.imaging.dicom.instances import read_instances
from hepacs.settings import Settings
from hepacs.store import audit, jobs, pending_deletions
from hepacs.store.base import after
from hepacs.store.clinical import patients
from hepacs.store.database import Database
from hepacs.store.pending_deletions import PendingDeletion
from hepacs.store.tables import DeliveryStatus, Instance, Job, Role, Series, Study
from hepacs_service.housekeeping.orphans import remove_orphans


@dataclass(frozen=True)
class Target:
    """One job, or else a patient."""

    job_id: int | None = None
    patient_id: str = ""
    issuer: str | None = None


@dataclass(frozen=True)
class Erased:
    job_ids: list[int]
    clinical_values: int
    was_running: bool
    """A worker may still write files of these jobs, which the service then deletes."""


def covered_by(
    session: Session, target: Target, settings: Settings
) -> tuple[list[int], list[PatientIdentity]]:
    """The jobs that would be erased, and the identities whose clinical data would."""
    if target.job_id is not None:
        return [jobs.get(session, target.job_id).id], []
    if not (names := _names_of(session, target.patient_id, target.issuer, settings)):
        raise InputError("hepacs holds nothing under this patient ID. Letter case and leading zeros count.")
    query = select(Job).join(Study).where(Study.patient_id.in_(each.patient_id for each in names))
    found = session.scalars(query.order_by(Job.id))
    return [job.id for job in found if patients.of_study(job.study) in names], names


def erase(settings: Settings, database: Database, target: Target, actor: str, *, force: bool) -> Erased:
    """Forget the rows and list the files in one transaction. `finish` deletes the files."""
    with database.write() as session:
        patients.lock(session)
        job_ids, names = covered_by(session, target, settings)
        session.expire_all()
        locked = [jobs.get(session, job_id, lock=True) for job_id in job_ids]
        was_running = any(job.lease for job in locked)
        for job in locked:
            _erase_job(session, job, settings, force=force)
        values = _erase_patient(session, names, settings) if names else 0
        audit.record(session, actor, "erase", job_ids, "patient" if names else "job")
    remove_orphans(settings, database)  # what a crash has left may be the patient's too
    return Erased(job_ids, values, was_running)


def finish(settings: Settings, database: Database) -> None:
    """Delete the listed files, and empty SQLite's journal, which holds old copies of rows."""
    pending_deletions.remove_listed(settings, database)
    if database.file:
        with closing(database.engine.raw_connection()) as connection:
            cursor = connection.cursor()
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            is_busy = cursor.fetchall()[0][0]
        if is_busy:
            raise HepacsError("The database is busy, so its journal still holds erased rows. Run this again.")


def _names_of(
    session: Session, patient_id: str, issuer: str | None, settings: Settings
) -> list[PatientIdentity]:
    """Every identity on record of this patient, merged IDs included. Raises if the ID names several."""
    local = settings.clinical.local_issuer
    records = _on_record(session, patient_id)
    records += [each for _, each in _misfiled(session, settings) if each.patient_id == patient_id]
    if issuer is not None:
        records = [
            each for each in records if (each.issuer or local).casefold() == (issuer or local).casefold()
        ]
    found = records[:1]
    for name in found:  # grows on the way
        merged = [patients.identity_of(session, each) for each in patients.same_person(session, name, local)]
        alike = [each for each in records + _on_record(session, name.patient_id) if name.matches(each, local)]
        found += [each for each in dict.fromkeys(merged + alike) if each not in found]
    if any(each not in found for each in records):
        issuers = ", ".join(sorted({f'"{each.issuer}"' for each in records}))
        raise InputError(f"This ID may belong to several patients. Choose one with --issuer: {issuers}.")
    return found


def _erase_patient(session: Session, names: Sequence[PatientIdentity], settings: Settings) -> int:
    """All but the patient's jobs. Says how many clinical values that was."""
    local = settings.clinical.local_issuer
    for instance, identity in _misfiled(session, settings):
        if any(name.matches(identity, local) for name in names):
            pending_deletions.schedule(session, [instance.path])
            instance.path = None
    return sum(patients.erase_patient(session, name, local) for name in names)


def _erase_job(session: Session, job: Job, settings: Settings, *, force: bool) -> None:
    """Forget a locked job, and list its files."""
    deliveries = (delivery for result in job.results for delivery in result.deliveries)
    owed = [each for each in deliveries if each.retracts and each.status is DeliveryStatus.PENDING]
    if owed and not force:
        raise InputError(
            f"The retraction of job {job.id} has not reached {owed[0].destination} yet, and would be erased "
            "with it. Wait for it, or give --force."
        )
    pending_deletions.schedule(
        session, session.scalars(select(Instance.path).join(Series).filter_by(study_id=job.study_id)).all()
    )
    # A worker that is in the middle of the job can commit nothing, but may still write files.
    watch_until = after(settings.worker.time_limit_seconds + settings.worker.lease_seconds)
    for pattern in (settings.job_dir(job.id), settings.corrections_dir / "*" / "*" / f"*job_{job.id}.*"):
        session.add(
            PendingDeletion(pattern=str(pattern.relative_to(settings.data_dir)), watch_until=watch_until)
        )
    session.flush()
    session.execute(delete(Study).filter_by(id=job.study_id))


def _on_record(session: Session, patient_id: str) -> list[PatientIdentity]:
    studies = session.scalars(select(Study).filter_by(patient_id=patient_id).order_by(Study.id))
    clinical = [patients.identity_of(session, each) for each in patients.with_identifier(session, patient_id)]
    return [*map(patients.of_study, studies), *clinical]


def _misfiled(session: Session, settings: Settings) -> list[tuple[Instance, PatientIdentity]]:
    """Objects that came into another patient's study. Only their own headers say whose they are."""
    query = select(Instance).where(
        Instance.role.in_((Role.CONFLICT, Role.DISMISSED)), Instance.path.is_not(None)
    )
    by_path = {settings.data_dir / str(each.path): each for each in session.scalars(query)}
    readable, _ = read_instances(by_path)
    return [(by_path[each.path], replace(identity_of(each.header), name="")) for each in readable]
