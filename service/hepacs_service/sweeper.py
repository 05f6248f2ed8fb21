"""Frees the leases of dead workers, and rings for the jobs that wait."""

import logging
import time

from hepacs.settings import Settings
from hepacs.store import leases
from hepacs.store.database import Database
from hepacs_workers.queue.doorbell import celery_app, ring

log = logging.getLogger(__name__)

SWEEP_SECONDS = 0.2
_RING_AGAIN_SECONDS = 5
"""A ring may have been lost with the broker, or with the worker that took it."""


class Sweeper:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database, self._app = settings, database, celery_app(settings)
        self._rung: set[leases.Due] = set()
        self._forget_at = 0.0

    def sweep(self) -> None:
        if time.monotonic() > self._forget_at:
            self._rung, self._forget_at = set(), time.monotonic() + _RING_AGAIN_SECONDS
            with self._database.write() as session:
                for job in leases.free_lapsed(session, self._settings.worker):
                    log.warning("Job %d: its worker fell silent, and it is now %s.", job.id, job.status)
        with self._database.read() as session:
            unrung = leases.due(session) - self._rung
        self._rung |= unrung
        for due in unrung:
            if not ring(self._app, due.queue):
                break
