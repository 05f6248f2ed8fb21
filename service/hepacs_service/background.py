"""Threads that repeat one step for as long as the service runs."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hepacs.store.database import DatabaseUnavailable

log = logging.getLogger(__name__)
_PAUSE_AFTER_ERROR_SECONDS = 2


@contextmanager
def repeating(name: str, step: Callable[[], object], seconds: float) -> Iterator[Callable[[], None]]:
    """Call `step` every `seconds`, and again at once if it returns true. Gives a way to wake it early."""
    woken, stopping = threading.Event(), threading.Event()

    def repeat() -> None:
        while True:
            woken.clear()
            if stopping.is_set():  # asked after the clearing, which might have taken the word to stop
                return
            try:
                if not step():
                    woken.wait(seconds)
            except DatabaseUnavailable as error:
                log.warning("%s: %s", name, error)
                stopping.wait(_PAUSE_AFTER_ERROR_SECONDS)
            except Exception:
                log.exception("%s failed, and will try again.", name)
                stopping.wait(max(seconds, _PAUSE_AFTER_ERROR_SECONDS))

    thread = threading.Thread(target=repeat, name=name, daemon=True)
    thread.start()
    try:
        yield woken.set
    finally:
        stopping.set()
        woken.set()
        thread.join(30)
