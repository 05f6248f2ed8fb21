"""The folders of received objects: `incoming` for those on their way in, and the spool."""

import hashlib
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import func, select

from hepacs.domain.errors import HepacsError
from hepacs.settings import Listener, Settings
from hepacs.store.base import now
from hepacs.store.database import Database
from hepacs.store.tables import Instance
from hepacs.system.durable import make_folder, sync

LONGEST_MOVE_SECONDS = 3600
"""An archive need not say anything until the whole study has gone, perhaps from tape."""
_RECOUNT_SECONDS = 60
_COUNTING_SHARE = 0.001
"""Of the time, at most. A count takes the longer the more images there are."""


class Spool:
    def __init__(self, settings: Settings, limits: Listener, database: Database) -> None:
        self._settings, self._limits, self._database = settings, limits, database
        self._lock = threading.Lock()
        self._used, self._recount_at = 0, 0.0
        self.incoming_dir = settings.data_dir / "incoming"
        """It is on the spool's file system, so its files are linked and not copied."""

    def add(self, file: Path) -> Path:
        """Link an incoming file into the spool, and flush it."""
        spooled = self._settings.spool_dir / f"{now():%Y-%m-%d-%H}" / file.name
        make_folder(spooled.parent)
        spooled.hardlink_to(file)
        sync(spooled)
        sync(spooled.parent)
        return spooled

    def reserve(self, size: int, *, only_check: bool = False) -> None:
        """Count in an object of `size` bytes, or raise HepacsError if there is no room."""
        limits = self._limits
        if shutil.disk_usage(self._settings.data_dir).free < limits.min_free_disk_mb * 2**20:
            raise HepacsError(f"the disk has under {limits.min_free_disk_mb} MB free")
        with self._lock:
            if time.monotonic() >= self._recount_at:
                self._recount()
            if self._used + size > limits.max_spool_gb * 2**30:
                self._recount_at = min(self._recount_at, time.monotonic() + _RECOUNT_SECONDS)
                raise HepacsError(f"the spool is at its limit of {limits.max_spool_gb:g} GB")
            self._used += 0 if only_check else size

    def _recount(self) -> None:
        """Retention and other processes change the spool too."""
        started = time.monotonic()
        with self._database.read() as session:
            used = session.scalar(select(func.sum(Instance.size)).where(Instance.path.is_not(None)))
        pause = max(_RECOUNT_SECONDS, (time.monotonic() - started) / _COUNTING_SHARE)
        self._used, self._recount_at = int(used or 0), started + pause

    @contextmanager
    def expecting_move(self, study_uid: str) -> Iterator[None]:
        """Tell the listener, in another process, that this study is fetched by C-MOVE.

        The images should name who asked for them, but some archives leave that out or name themselves.
        """
        make_folder(self.incoming_dir)
        self._move_file(study_uid).touch()
        try:
            yield
        finally:
            self._move_file(study_uid).unlink(missing_ok=True)

    def expects_move(self, study_uid: str) -> bool:
        try:
            return time.time() - self._move_file(study_uid).stat().st_mtime < LONGEST_MOVE_SECONDS
        except FileNotFoundError:
            return False

    def _move_file(self, study_uid: str) -> Path:
        return self.incoming_dir / f"{hashlib.sha256(study_uid.encode()).hexdigest()}.move"
