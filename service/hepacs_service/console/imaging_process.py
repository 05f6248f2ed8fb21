"""A child process for work that needs the imaging libraries.

They would double the memory of the listener's process, and a codec that crashes would take it down.
"""

import importlib
import logging
import multiprocessing
import signal
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from hepacs.domain.errors import HepacsError
from hepacs.settings import Settings
from hepacs.store.database import Database
from hepacs.system.logs import describe, start_logging

log = logging.getLogger(__name__)

_IDLE_SECONDS = 900
_WAIT_SECONDS = 120
_LONGEST_SECONDS = 600


@dataclass(frozen=True, eq=False)
class Site:
    """The first argument of every errand."""

    settings: Settings
    database: Database


class ImagingProcess:
    """Started by the first call, and does one thing at a time."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._lock = settings, threading.Lock()
        self._child: tuple[BaseProcess, Connection] | None = None
        self._used_at = 0.0

    def call(self, errand: str, *arguments: object) -> Any:
        """Run `errand`, which is "module.function" in the errands package."""
        if not self._lock.acquire(timeout=_WAIT_SECONDS):
            raise HepacsError("The console is busy with other images. Try again in a minute.")
        try:
            if not (self._child and self._child[0].is_alive()):
                self._child = self._start()
            pipe = self._child[1]
            pipe.send((errand, arguments))
            if not pipe.poll(_LONGEST_SECONDS):
                raise TimeoutError
            answer = pipe.recv()
        except (EOFError, OSError) as error:
            self.stop()
            raise HepacsError("The console's image process died or hung, and will start again.") from error
        finally:
            self._used_at = time.monotonic()
            self._lock.release()
        if isinstance(answer, HepacsError):
            raise answer
        return answer

    def stop_if_idle(self) -> None:
        if self._lock.acquire(blocking=False):
            if time.monotonic() - self._used_at > _IDLE_SECONDS:
                self.stop()
            self._lock.release()

    def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            child[0].kill()
            child[0].join()

    def _start(self) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_run_errands, args=(self._settings, theirs), daemon=True)
        process.start()
        theirs.close()
        return process, ours


def _run_errands(settings: Settings, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's
    start_logging()
    site = Site(settings, Database(settings))
    with suppress(EOFError, ConnectionError):  # the parent has gone
        while True:
            errand, arguments = pipe.recv()
            pipe.send(_answer(errand, site, *arguments))


def _answer(errand: str, *arguments: object) -> object:
    module, function = errand.split(".")
    try:
        return getattr(importlib.import_module(f"{__package__}.operations.{module}"), function)(*arguments)
    except HepacsError as error:
        return error
    except Exception as error:
        log.exception("The console's errand %s failed.", errand)
        return HepacsError(f"This could not be done: {describe(error)}. See the service's log.")
