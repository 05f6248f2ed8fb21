"""Making a result the current one, together with its outbox."""

from pathlib import Path

from sqlalchemy.orm import Session

from hepacs.result import Result, Status
from hepacs.settings import Settings
from hepacs.store import outbox
from hepacs.store.tables import Job, StoredResult


def next_version(job: Job) -> int:
    """Only reports use up a number, so that PACS never shows a version 2 without a version 1."""
    return 1 + sum(result.status == Status.DONE for result in job.results)


def publish(
    session: Session,
    job: Job,
    result: Result,
    fingerprint: str,
    folder: Path,
    settings: Settings,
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
