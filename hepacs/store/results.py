"""Making a result the current one, together with its outbox."""

from pathlib import Path

from sqlalchemy.orm import Session

from hepacs.domain.result import Result, Status
from hepacs.settings import Settings
from hepacs.store import outbox
from hepacs.store.tables import Job, StoredResult

IMMATERIAL = {"version", "created_at", "software_version", "series"}
"""Fields in which two results may differ and still say the same."""


def next_version(job: Job) -> int:
    """Only reports use up a number, so that PACS never shows a version 2 without a version 1."""
    return 1 + sum(result.status == Status.DONE for result in job.results)


def has_leave_to_replace(job: Job) -> bool:
    """Whether a person asked for this run while the current result stood."""
    return job.current is not None and job.review.get("replaces_result") == job.current.id


def is_protected(job: Job) -> bool:
    """Only a person replaces a result that was signed or retracted."""
    current = job.current
    return bool(current and (current.signed_at or current.retracted_at)) and not has_leave_to_replace(job)


def standing_fingerprint(job: Job) -> str | None:
    """None if any result would be news, as it is when a person retries a retracted one."""
    if job.current is None or (job.current.retracted_at and has_leave_to_replace(job)):
        return None
    return job.current.fingerprint


def publish(
    session: Session, job: Job, result: Result, fingerprint: str, folder: Path, settings: Settings
) -> None:
    """Replace the locked job's current result with one whose files are already on disk in `folder`."""
    if previous := job.current:
        previous.is_current = False
        outbox.cancel(previous)
        session.flush()
    stored = StoredResult(
        version=result.version,
        status=result.status,
        is_current=True,
        fingerprint=fingerprint,
        folder=str(folder.relative_to(settings.data_dir)),
        document=result.model_dump(mode="json"),
    )
    job.results.append(stored)
    outbox.plan(stored, settings)
