"""Removing what crashes leave behind: files that no row names, and rows that name nothing."""

import datetime as dt
import re
from contextlib import suppress
from pathlib import Path

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from hepacs.settings import Settings
from hepacs.store.base import batches, now
from hepacs.store.database import Database
from hepacs.store.pending_deletions import remove
from hepacs.store.tables import Instance, Job, Role, Series, StoredResult, Transfer, TransferState

_GRACE = dt.timedelta(hours=1)
"""A file is written moments before its row."""
_STALE = dt.timedelta(days=1)
_RECENTLY = dt.timedelta(days=7)
_TRAINING_CASE = re.compile(r"job_(\d+)\.")
_LEASE = re.compile("[0-9a-f]{32}")


def remove_orphans(settings: Settings, database: Database) -> None:
    """What belongs to no job."""
    _remove_spool_orphans(settings, database)
    for path in (*settings.data_dir.glob("incoming/*"), *settings.data_dir.glob(".edit-*")):
        if _changed_at(path) < now() - _STALE:
            remove(path)
    with database.write() as session:
        stale = Transfer.opened_at < now() - _STALE
        session.execute(
            update(Transfer)
            .where(stale)
            .filter_by(state=TransferState.OPEN)
            .values(state=TransferState.BROKEN)
        )
        is_used = select(Instance.id).where(Instance.transfer_id == Transfer.id).exists()
        session.execute(delete(Transfer).where(stale, ~is_used))


def _remove_spool_orphans(settings: Settings, database: Database) -> None:
    with database.read() as session:
        first_job_at = session.scalar(select(func.min(Job.created_at))) or now()
    expired = now() - dt.timedelta(days=settings.retention.chosen_series_days)
    for folder in settings.spool_dir.glob("*/"):
        for batch in batches(folder.glob("*.dcm")):
            with database.read() as session:
                unrecorded = _unrecorded(session, batch, settings)
            for path in unrecorded:
                written = _changed_at(path)
                # A spool older than the database means that database_url may be wrong, not the spool.
                if written < now() - _GRACE and (written > first_job_at - _GRACE or written < expired):
                    remove(path)
        if _changed_at(folder) < now() - 2 * _GRACE:  # its hour is over
            with suppress(OSError):
                folder.rmdir()


def unrecorded_files(settings: Settings, session: Session) -> list[Path]:
    """Received objects that no row names, however new they are."""
    found = list(settings.data_dir.glob("incoming/**/*.dcm"))
    for batch in batches(settings.spool_dir.glob("*/*.dcm")):
        found += _unrecorded(session, batch, settings)
    return found


def _unrecorded(session: Session, paths: list[Path], settings: Settings) -> list[Path]:
    names = {str(path.relative_to(settings.data_dir)): path for path in paths}
    known = set(session.scalars(select(Instance.path).where(Instance.path.in_(names))))
    return [names[name] for name in names.keys() - known]


def remove_dismissed_corrections(settings: Settings, database: Database) -> None:
    """The copies for training of jobs that have no person's mask any more."""
    copies = {path: _TRAINING_CASE.search(path.name) for path in settings.corrections_dir.glob("*/*/*")}
    with database.read() as session:
        query = select(Job.id).join(Series, Series.study_id == Job.study_id).join(Instance).distinct()
        corrected = set(session.scalars(query.where(Instance.role == Role.MASK)))
        dismissed = set(session.scalars(query.where(Instance.role == Role.DISMISSED))) - corrected
    for path, case in copies.items():
        if case and int(case[1]) in dismissed:
            remove(path)


def remove_dead_attempts(settings: Settings, database: Database) -> None:
    # A dead worker's job is always changed afterwards, when its lease is freed.
    with database.read() as session:
        job_ids = session.scalars(select(Job.id).where(Job.updated_at > now() - _RECENTLY)).all()
    for batch in batches(job_ids):
        # In this order: a folder exists only after its lease, which ends with the commit of its result.
        found = {job_id: _attempts_in(settings.job_dir(job_id)) for job_id in batch}
        with database.read() as session:
            jobs = session.execute(select(Job.id, Job.lease, Job.created_at).where(Job.id.in_(batch))).all()
            published = session.scalars(select(StoredResult.folder).where(StoredResult.job_id.in_(batch)))
            in_use = {folder.rpartition("/")[2] for folder in published} | {job.lease for job in jobs}
        for job in jobs:
            for path in found[job.id]:
                if path.name not in in_use and _changed_at(path) >= job.created_at:
                    remove(path)


def _attempts_in(job_dir: Path) -> list[Path]:
    return [path for path in job_dir.glob("*") if _LEASE.fullmatch(path.name)]


def _changed_at(path: Path) -> dt.datetime:
    try:
        return dt.datetime.fromtimestamp(path.stat().st_mtime, dt.UTC)
    except FileNotFoundError:
        return now()
