"""Threads that repeat one step for as long as the service runs: by the clock, or when work is due."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Pipe, wait
from time import monotonic

from hepacs.store.base import now
from hepacs.store.database import Database, DatabaseUnavailable
from hepacs.store.notifications import Work, next_due

log = logging.getLogger(__name__)
POLL_SECONDS = 5
"""How often the threads look for work unprompted, in case a notification was lost."""
_RECONNECT_SECONDS = 300  # a connection that has died may only seem quiet
_PAUSE_AFTER_ERROR_SECONDS = 2


@contextmanager
def repeating(name: str, step: Callable[[], object], seconds: float) -> Iterator[Callable[[], None]]:
    """Call `step` every `seconds`, and again at once if it returns true. Gives a trigger to run it now."""
    triggered, stopping = threading.Event(), threading.Event()

    def repeat() -> None:
        while True:
            triggered.clear()
            if stopping.is_set():  # asked after the clearing, which might have undone the trigger to stop
                return
            try:
                if not step():
                    triggered.wait(seconds)
            except DatabaseUnavailable as error:
                log.warning("%s: %s", name, error)
                stopping.wait(_PAUSE_AFTER_ERROR_SECONDS)
            except Exception:
                log.exception("%s failed, and will try again.", name)
                stopping.wait(max(seconds, _PAUSE_AFTER_ERROR_SECONDS))

    thread = threading.Thread(target=repeat, name=name, daemon=True)
    thread.start()
    try:
        yield triggered.set
    finally:
        stopping.set()
        triggered.set()
        thread.join(30)


@contextmanager
def on_work_due(database: Database, work: Work, steps: Mapping[str, Callable[[], object]]) -> Iterator[None]:
    """Repeat each step in a thread of its name, when a commit has made `work` or what was put off is due."""
    stopped, running = Pipe()

    def listen() -> bool:
        ends_at = monotonic() + _RECONNECT_SECONDS
        with database.listening(work) as notifications:
            while (seconds := ends_at - monotonic()) > 0:
                triggered_at = now()
                for trigger in triggers:
                    trigger()
                with database.read() as session:
                    if due_at := next_due(session, work, triggered_at):
                        seconds = min(seconds, (due_at - now()).total_seconds())
                ready = wait([stopped, notifications.fileno()], max(seconds, 0))
                if stopped in ready:
                    return False
                if ready:
                    notifications.drain()
        return True

    with ExitStack() as threads:
        triggers = [threads.enter_context(repeating(*each, POLL_SECONDS)) for each in steps.items()]
        with stopped, repeating("Waiting for work", listen, POLL_SECONDS), running:
            yield
