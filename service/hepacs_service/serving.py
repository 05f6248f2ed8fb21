"""The service: all its parts, started in order and drained in reverse."""

import gc
import logging
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from hepacs.domain.errors import HepacsError
from hepacs.settings import Settings
from hepacs.store.database import Database
from hepacs_service.console.server import console_running
from hepacs_service.delivery.sender import delivering
from hepacs_service.dicom.listener.server import listening
from hepacs_service.fhir.poller import polling
from hepacs_service.hl7 import listener as hl7
from hepacs_service.housekeeping.routine import housekeeping
from hepacs_service.intake.inbox import Inbox
from hepacs_service.scheduler import sweeping

log = logging.getLogger(__name__)


class EmbeddedWorker:
    """`hepacs worker` as a child process, so that no crash in the analysis can take the listener down."""

    def __init__(self, config: Path | None) -> None:
        self._command = [sys.executable, "-m", "hepacs", "worker", "--embedded"]
        self._command += ["--config", str(config)] if config else []
        self._process = self._start()

    def _start(self) -> subprocess.Popen[bytes]:
        # In its own process group it gets one signal, from us, and not Ctrl-C's as well.
        return subprocess.Popen(self._command, process_group=0)

    def keep_alive(self) -> None:
        status = self._process.poll()
        if status is not None and status > 0:
            raise HepacsError("The worker stopped; its reason is above.")
        if status is not None:
            log.warning("The worker was killed, and starts again.")
            self._process = self._start()

    def stop(self) -> None:
        self._process.terminate()
        self._process.wait()


def serve(settings: Settings, config: Path | None) -> None:
    """Run until SIGTERM or Ctrl-C. `config` is the file that the settings came from."""
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    if not settings.peers:
        log.warning("No peers are set, so every sender will be rejected. Add [[peers]] to the settings.")
    database = Database(settings)
    with ExitStack() as parts:
        try:
            parts.enter_context(FileLock(settings.service_lock, timeout=0))
        except Timeout:
            raise HepacsError(f"Another `hepacs serve` is using {settings.data_dir}.") from None
        parts.enter_context(console_running(settings, database))
        parts.enter_context(delivering(settings, database))
        parts.enter_context(housekeeping(settings, database))
        worker = None if settings.broker_url else EmbeddedWorker(config)
        if worker:
            parts.callback(worker.stop)
        parts.enter_context(sweeping(settings, database))
        parts.enter_context(listening(settings, Inbox(settings, database)))
        parts.enter_context(hl7.listening(settings, database))
        parts.enter_context(polling(settings, database))
        # Each full collection would otherwise stop every thread for 100 ms, to look through the libraries.
        gc.collect()
        gc.freeze()
        while not stopping.wait(0.5):
            if worker:
                worker.keep_alive()
        log.info("Stopping: transfers and the current job may finish first.")
