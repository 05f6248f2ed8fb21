"""Waking the service's threads the moment that work is due."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Pipe, wait
from time import monotonic

from hepacs.store.base import now
from hepacs.store.database import Database
from hepacs.store.notifications import Work, next_due
from hepacs_service.background import repeating

SAFETY_NET_SECONDS = 5
"""How often the threads look even so, in case a word was lost."""
_LISTENING_SECONDS = 300
"""Then it begins anew, since a connection that has died may only seem quiet."""


@contextmanager
def waking(database: Database, work: Work, steps: Mapping[str, Callable[[], object]]) -> Iterator[None]:
    """Repeat each step in a thread of its name, when a commit has made `work` or what was put off is due."""
    stopped, running = Pipe()

    def listen() -> bool:
        ends_at = monotonic() + _LISTENING_SECONDS
        with database.listening(work) as bell:
            while (seconds := ends_at - monotonic()) > 0:
                woken_at = now()
                for wake in wakes:
                    wake()
                with database.read() as session:
                    if due_at := next_due(session, work, woken_at):
                        seconds = min(seconds, (due_at - now()).total_seconds())
                ready = wait([stopped, bell.fileno()], max(seconds, 0))
                if stopped in ready:
                    return False
                if ready:
                    bell.silence()
        return True

    with ExitStack() as threads:
        wakes = [threads.enter_context(repeating(*each, SAFETY_NET_SECONDS)) for each in steps.items()]
        with stopped, repeating("Waiting for work", listen, SAFETY_NET_SECONDS), running:
            yield
