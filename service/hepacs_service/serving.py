"""The service: all its parts, started in order and drained in reverse."""

import datetime as dt
import gc
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Container
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from hepacs.domain.errors import HepacsError, InputError
from hepacs.settings import Settings
from hepacs.store.backup.dumps import UPGRADE_COPY_DAYS, remove_upgrade_copies
from hepacs.store.backup.hold import HOLD_ADVICE, held_up_to
from hepacs.store.database import Database
from hepacs_service.background import repeating
from hepacs_service.certificates import expiries, expiry_warnings
from hepacs_service.console.server import DRAIN_SECONDS, listening_socket
from hepacs_service.delivery.sender import delivering
from hepacs_service.dicom.listener.server import listening
from hepacs_service.fhir.poller import polling
from hepacs_service.hl7 import listener as hl7
from hepacs_service.housekeeping.routine import housekeeping
from hepacs_service.intake.inbox import Inbox
from hepacs_service.readiness import publish_listener_problems
from hepacs_service.scheduler import scheduling

log = logging.getLogger(__name__)


@dataclass
class ChildProcess:
    """A `hepacs` command that is started again when it ends, so that no crash there stops the listener."""

    name: str
    arguments: list[str]
    fatal_statuses: Container[int]
    """Those that another start would not mend."""
    descriptors: tuple[int, ...] = ()
    drain_seconds: float | None = None

    def __enter__(self) -> Self:
        command = [sys.executable, "-m", "hepacs", *self.arguments]
        # In its own process group it gets one signal, from us, and not Ctrl-C's as well.
        self._process = subprocess.Popen(command, pass_fds=self.descriptors, process_group=0)
        return self

    def keep_alive(self) -> None:
        if (status := self._process.poll()) is None:
            return
        if status in self.fatal_statuses:
            raise HepacsError(f"The {self.name} stopped; its reason is above.")
        log.warning("The %s ended with status %d, and starts again.", self.name, status)
        self._kill_group()
        self.__enter__()

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(self.drain_seconds)
        self._kill_group()

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)


def _check_daily(settings: Settings, certificates: dict[str, dt.datetime]) -> None:
    for warning in expiry_warnings(certificates) + [HOLD_ADVICE] * bool(held_up_to(settings.data_dir)):
        log.warning("%s", warning)
    remove_upgrade_copies(settings, UPGRADE_COPY_DAYS)


def serve(settings: Settings, config: Path | None) -> None:
    """Run until SIGTERM or Ctrl-C. `config` is the file that the settings came from.

    Raises HepacsError if a part cannot start, or another `hepacs serve` uses the same data_dir.
    """
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    if not settings.peers:
        log.warning("No peers are set, so every sender will be rejected. Add [[peers]] to the settings.")
    database, options = Database(settings), ["--config", str(config)] if config else []
    certificates = expiries(settings)
    with ExitStack() as parts:
        try:
            parts.enter_context(FileLock(settings.service_lock, timeout=0))
        except Timeout:
            raise HepacsError(f"Another `hepacs serve` is using {settings.data_dir}.") from None
        descriptor = parts.enter_context(listening_socket(settings.console)).fileno()
        arguments = ["serve", f"--console-socket={descriptor}", *options]
        console = ChildProcess(
            "console", arguments, [InputError.exit_status], (descriptor,), 2 * DRAIN_SECONDS
        )
        children = [parts.enter_context(console)]
        parts.enter_context(delivering(settings, database))
        parts.enter_context(housekeeping(settings, database))
        if not settings.broker_url:
            worker = ChildProcess("worker", ["worker", "--embedded", *options], range(1, 256))
            children.append(parts.enter_context(worker))
        parts.enter_context(scheduling(settings, database))
        obstacles = parts.enter_context(listening(settings, Inbox(settings, database)))
        parts.enter_context(hl7.listening(settings, database))
        parts.enter_context(polling(settings, database))
        parts.enter_context(repeating("Daily checks", lambda: _check_daily(settings, certificates), 86400))
        # Each full collection would otherwise stop every thread for 100 ms, to look through the libraries.
        gc.collect()
        gc.freeze()
        while not stopping.wait(0.5):
            for child in children:
                child.keep_alive()
            publish_listener_problems(settings, obstacles())
        log.info("Stopping: transfers and the current job may finish first.")
