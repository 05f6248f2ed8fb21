"""The service's regular housekeeping."""

from collections.abc import Iterator
from contextlib import contextmanager

from hepacs.settings import Settings
from hepacs.store.database import Database
from hepacs.store.pending_deletions import remove_listed
from hepacs_service.background import repeating
from hepacs_service.housekeeping.erasure import keep_reserve
from hepacs_service.housekeeping.orphans import (
    remove_dead_attempts,
    remove_dismissed_corrections,
    remove_orphans,
)
from hepacs_service.housekeeping.retention import clear_expired


def clean_up(settings: Settings, database: Database) -> None:
    clear_expired(settings, database)
    remove_orphans(settings, database)
    remove_dead_attempts(settings, database)
    remove_dismissed_corrections(settings, database)
    keep_reserve(settings)


@contextmanager
def housekeeping(settings: Settings, database: Database) -> Iterator[None]:
    with (
        repeating("Retention", lambda: clean_up(settings, database), 3600),
        repeating("Deletion", lambda: remove_listed(settings, database), 10),
    ):
        yield
