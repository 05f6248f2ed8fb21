"""The two objects that the service writes itself: rejection notes, and the notice of a job with no result."""

import logging
import multiprocessing
import shutil
import uuid
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pydicom
from sqlalchemy import select

from hepacs.domain.identity import software_version
from hepacs.domain.result import Result, Status
from hepacs.imaging.dicom.instances import read_instances
from hepacs.settings import Settings
from hepacs.store import results
from hepacs.store.base import after
from hepacs.store.database import Database
from hepacs.store.received import in_role, paths_of, received
from hepacs.store.tables import Job, JobStatus, Role, Study
from hepacs.system.durable import make_folder, sync, sync_tree
from hepacs.system.logs import silence_libraries

log = logging.getLogger(__name__)

_OWED_SECONDS = 86400


def write_note(rejected: list[Path], target: Path, *, replaced: bool) -> None:
    """A rejection note that names these files. Whole or not at all."""
    draft = target.with_suffix(".draft")
    _in_another_process(_write_note, rejected, draft, replaced)
    sync(draft)
    draft.rename(target)
    sync(target.parent)


def publish_next_notice(settings: Settings, database: Database) -> bool:
    """Give a result with a notice to a job whose worker could give none. Says whether there was one."""
    ended = Job.status.in_((JobStatus.FAILED, JobStatus.PARKED, JobStatus.NEEDS_REVIEW))
    query = select(Job).where(
        ended, Job.updated_at > after(-_OWED_SECONDS), Job.review["notice_owed"].as_boolean()
    )
    with database.read() as session:
        if (job := session.scalar(query.limit(1))) is None:
            return False
        images = paths_of(in_role(received(session, job), Role.IMAGE, Role.REFUSED), settings)
        study, current = job.study, job.current
        # A draft or a retraction stays the current result, and a notice of the same fault is enough.
        is_wanted = not current or (
            current.status in (Status.FAILED, Status.SKIPPED)
            and not current.retracted_at
            and current.document["reason"] != job.reason
        )
        result = Result(
            status=Status.NEEDS_REVIEW if job.status is JobStatus.NEEDS_REVIEW else Status.FAILED,
            reason=job.reason,
            version=results.next_version(job),
            software_version=software_version(),
            patient_id=study.patient_id or None,
        )
    folder, is_published = settings.job_dir(job.id) / f"notice-{uuid.uuid4().hex}", False
    try:
        is_written = is_wanted and _write_folder(result, job, study, images[:1], folder, settings)
        with database.write() as session:
            locked = session.get(Job, job.id, with_for_update=True)
            if locked and (locked.revision, locked.status) == (job.revision, job.status):
                locked.review = locked.review | {"notice_owed": False}
                if is_published := is_written:
                    fingerprint = results.fingerprint_of(result, b"")
                    results.publish(session, locked, result, fingerprint, folder, settings)
    finally:
        if not is_published:
            shutil.rmtree(folder, ignore_errors=True)
    return True


def _write_folder(
    result: Result, job: Job, study: Study, images: list[Path], folder: Path, settings: Settings
) -> bool:
    """False if no later try could write the notice either."""
    header = {"StudyInstanceUID": study.study_instance_uid, "PatientID": study.patient_id}
    header |= {"PatientName": study.patient_name, "AccessionNumber": study.accession_number}
    make_folder(folder)
    try:
        _in_another_process(
            _write_notice, results.with_console_link(result, settings, job.id), images, header, folder
        )
    except OSError:
        raise
    except Exception:
        log.exception("Job %d: its notice cannot be written.", job.id)
        return False
    sync_tree(folder)
    return True


def _in_another_process(write: Callable[..., None], *arguments: Any) -> None:
    """The report writers' libraries would stay in the listener's process, and double its memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), silence_libraries) as process:
        process.submit(write, *arguments).result()


def _write_note(rejected: list[Path], target: Path, replaced: bool) -> None:
    from hepacs_workers.writers import write_rejection_note

    headers = [pydicom.dcmread(path, stop_before_pixels=True) for path in rejected]
    write_rejection_note(headers, target, replaced=replaced)


def _write_notice(result: Result, images: list[Path], on_record: dict[str, str], folder: Path) -> None:
    from hepacs_workers.writers import write_notice

    header = next((each.header for each in read_instances(images)[0]), pydicom.Dataset())
    for keyword, value in on_record.items():  # all there is if the spool is lost, and the latest in any case
        setattr(header, keyword, value)
    write_notice(result, header, folder)
