"""What a running console holds."""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Hashable
from typing import Any, NamedTuple

from fastapi import Depends, Request

from hepacs.settings import Settings
from hepacs.store.accounts import UserRole
from hepacs.store.database import Database
from hepacs_service.certificates import expiries
from hepacs_service.console.searches import Searches
from hepacs_service.console.staging import Staging
from hepacs_service.console.throttle import Throttle

_SAME_VIEW_SECONDS = 300


class Link(NamedTuple):
    """An entry of the menu."""

    place: int
    """Entries are in this order, and a group is where its first one is."""
    group: str
    title: str
    path: str
    role: UserRole = UserRole.VIEWER


class ConsoleState:
    def __init__(self, settings: Settings, database: Database, menu: list[Link]) -> None:
        self.settings, self.database, self.menu = settings, database, sorted(menu)
        self.slots: dict[str, asyncio.Semaphore] = defaultdict(asyncio.Semaphore)
        self.throttle, self.staging = Throttle(), Staging(settings)
        self.searches = Searches(settings)
        self.certificates = expiries(settings)  # as they were loaded, whatever has become of the files
        self._views: dict[Hashable, float] = {}
        self._views_lock = threading.Lock()

    def was_just_audited(self, view: Hashable) -> bool:
        return time.monotonic() < self._views.get(view, 0)

    def note_audited(self, view: Hashable) -> None:
        with self._views_lock:
            self._views[view] = time.monotonic() + _SAME_VIEW_SECONDS

    def tidy(self) -> None:
        self.staging.discard_abandoned()
        with self._views_lock:
            self._views = {view: until for view, until in self._views.items() if until > time.monotonic()}

    def close(self) -> None:
        self.searches.stop()


def console_of(request: Request) -> ConsoleState:
    console: ConsoleState = request.app.state.console
    return console


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""


def one_at_a_time(work: str) -> Any:
    """A dependency for routes that need much memory. A request that waits for it holds no thread."""

    async def slot(request: Request) -> AsyncIterator[None]:
        async with console_of(request).slots[work]:
            yield

    return Depends(slot, scope="function")
