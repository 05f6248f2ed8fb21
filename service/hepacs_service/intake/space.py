"""Whether the spool has room."""

import shutil
import time

from sqlalchemy import func, select

from hepacs.errors import HepacsError
from hepacs.settings import Settings
from hepacs.store.database import Database
from hepacs.store.tables import Instance

_RECOUNT_SECONDS = 60


class Space:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._used, self._counted_at = 0, -float("inf")

    def take(self, size: int) -> None:
        """Count in an object of `size` bytes, or say why it cannot be kept."""
        limits = self._settings.listener
        if shutil.disk_usage(self._settings.data_dir).free < limits.min_free_disk_mb * 2**20:
            raise HepacsError(f"the disk has under {limits.min_free_disk_mb} MB free")
        if time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
            with self._database.read() as session:
                used = session.scalar(select(func.sum(Instance.size)).where(Instance.path.is_not(None)))
            self._used, self._counted_at = int(used or 0), time.monotonic()
        if self._used + size > limits.max_spool_gb * 2**30:
            raise HepacsError(f"the spool is at its limit of {limits.max_spool_gb:g} GB")
        self._used += size
