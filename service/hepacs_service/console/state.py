"""What a running console holds."""

import threading
import time
from collections.abc import Hashable
from typing import NamedTuple

from fastapi import Request

from hepacs.settings import Settings
from hepacs.store.accounts import UserRole
from hepacs.store.database import Database
from hepacs_service.console.imaging_process import ImagingProcess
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


class Console:
    def __init__(self, settings: Settings, database: Database, menu: list[Link]) -> None:
        self.settings, self.database, self.menu = settings, database, sorted(menu)
        # Two, so that scrolling through slices does not wait for somebody's upload.
        self.pictures, self.chores = ImagingProcess(settings), ImagingProcess(settings)
        self.throttle, self.staging = Throttle(), Staging(settings)
        self.searches = Searches(settings)
        self._views: dict[Hashable, float] = {}
        self._views_lock = threading.Lock()

    def was_just_audited(self, view: Hashable) -> bool:
        return time.monotonic() < self._views.get(view, 0)

    def note_audited(self, view: Hashable) -> None:
        with self._views_lock:
            self._views[view] = time.monotonic() + _SAME_VIEW_SECONDS

    def tidy(self) -> None:
        self.pictures.stop_if_idle()
        self.chores.stop_if_idle()
        self.staging.discard_abandoned()
        with self._views_lock:
            self._views = {view: until for view, until in self._views.items() if until > time.monotonic()}

    def close(self) -> None:
        self.pictures.stop()
        self.chores.stop()
        self.searches.stop()


def console_of(request: Request) -> Console:
    console: Console = request.app.state.console
    return console


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""
