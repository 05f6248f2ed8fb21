"""Whether the spool has room."""

import shutil
import threading
import time
from pathlib import Path

from sqlalchemy import func, select

from hepacs.domain.errors import HepacsError
from hepacs.settings import Listener
from hepacs.store.database import Database
from hepacs.store.tables import Instance

_RECOUNT_SECONDS = 60
_COUNTING_SHARE = 0.001
"""Of the time, at most. A count takes the longer the more images there are."""


class Space:
    def __init__(self, data_dir: Path, limits: Listener, database: Database) -> None:
        self._data_dir, self._limits, self._database = data_dir, limits, database
        self._lock = threading.Lock()
        self._used, self._recount_at = 0, 0.0

    def take(self, size: int) -> None:
        """Count in an object of `size` bytes, or say why it cannot be kept."""
        limits = self._limits
        if shutil.disk_usage(self._data_dir).free < limits.min_free_disk_mb * 2**20:
            raise HepacsError(f"the disk has under {limits.min_free_disk_mb} MB free")
        with self._lock:
            if time.monotonic() >= self._recount_at:
                self._recount()
            if self._used + size > limits.max_spool_gb * 2**30:
                self._recount_at = min(self._recount_at, time.monotonic() + _RECOUNT_SECONDS)
                raise HepacsError(f"the spool is at its limit of {limits.max_spool_gb:g} GB")
            self._used += size

    def _recount(self) -> None:
        """Retention and other processes change the spool too."""
        started = time.monotonic()
        with self._database.read() as session:
            used = session.scalar(select(func.sum(Instance.size)).where(Instance.path.is_not(None)))
        pause = max(_RECOUNT_SECONDS, (time.monotonic() - started) / _COUNTING_SHARE)
        self._used, self._recount_at = int(used or 0), started + pause
