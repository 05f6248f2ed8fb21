"""Files that are to be deleted. The transaction that forgets them lists them, so a crash loses none."""

import datetime as dt
import glob
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sqlalchemy import delete, select
from sqlalchemy.orm import Mapped, Session, mapped_column

from hepacs.domain.errors import HepacsError
from hepacs.settings import Settings
from hepacs.store.base import Base, now
from hepacs.store.database import Database
from hepacs.store.tables import Instance
from hepacs.system.durable import sync
from hepacs.system.logs import describe

_BATCH = 2000


class PendingDeletion(Base):
    __tablename__ = "leftovers"

    id: Mapped[int] = mapped_column(primary_key=True)
    pattern: Mapped[str]  # a glob under data_dir
    # A worker that is still running may write there again until then.
    watch_until: Mapped[dt.datetime] = mapped_column(default=now)


def schedule(session: Session, paths: Iterable[str | None]) -> None:
    """List paths under data_dir for deletion."""
    session.add_all(PendingDeletion(pattern=glob.escape(path)) for path in paths if path)


def delete_objects(session: Session, objects: list[Instance]) -> None:
    """Forget received objects, and list their files."""
    schedule(session, (each.path for each in objects))
    for each in objects:
        session.delete(each)


def schedule_training_copy(session: Session, job_id: int, watch_until: dt.datetime | None = None) -> None:
    """List the job's corrected mask and image in `Settings.corrections_dir`."""
    session.add(PendingDeletion(pattern=f"corrections/*/*/*job_{job_id}.*", watch_until=watch_until or now()))


def remove_listed(settings: Settings, database: Database) -> int:
    """Delete what is listed, and say how many files and folders were there. Any process may, at any time."""
    removed, last_id = 0, 0
    failures: list[OSError] = []
    while True:
        started = now()
        with database.read() as session:
            query = select(PendingDeletion).where(PendingDeletion.id > last_id).order_by(PendingDeletion.id)
            batch = session.scalars(query.limit(_BATCH)).all()
        if not batch:
            break
        last_id, finished, folders = batch[-1].id, [], set()
        for listed in batch:
            try:
                for path in list(settings.data_dir.glob(listed.pattern)):
                    remove(path)
                    folders.add(path.parent)
                    removed += 1
            except OSError as error:
                failures.append(error)
            else:
                finished += [listed] if listed.watch_until <= started else []
        for folder in folders:
            with suppress(FileNotFoundError):
                sync(folder)
        if finished:
            # SQLite gives an id out again, so a row is known by its pattern too.
            same = PendingDeletion.id.in_(each.id for each in finished) & PendingDeletion.pattern.in_(
                each.pattern for each in finished
            )
            with database.write() as session:
                session.execute(delete(PendingDeletion).where(same))
    if failures:
        raise HepacsError(f"{len(failures)} files under data_dir cannot be deleted: {describe(failures[0])}.")
    return removed


def remove(path: Path) -> None:
    """A file or a folder, which another process may be removing too."""
    while path.is_dir() and not path.is_symlink():
        with suppress(FileNotFoundError):
            shutil.rmtree(path)
    path.unlink(missing_ok=True)
