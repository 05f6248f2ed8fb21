"""What a destination is handed, and how it can fail."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from hepacs.errors import HepacsError

USUAL_TRIES = 10
"""About nine minutes. Some archives answer "cannot understand" when they are merely full or restarting."""


class Unreachable(HepacsError):
    """Nothing can be sent to the destination now."""


class BrokenOff(Unreachable):
    """Something went out and no answer came, so the destination may have it."""


class Refusal(HepacsError):
    """The destination answered that it did not take this one item."""

    def __init__(self, message: str, tries: int | None = USUAL_TRIES) -> None:
        super().__init__(message)
        self.tries = tries
        """After so many refusals the item is given up. None: never."""


@dataclass(frozen=True)
class Item:
    """One row of the outbox."""

    delivery_id: int
    job_id: int
    file: Path


class Destination(Protocol):
    name: str
    gets_results: bool
    """If not, it is sent only retractions."""
    commits: bool
    """Whether it is asked for storage commitment."""

    def connected(self, items: Sequence[Item]) -> AbstractContextManager[Callable[[Item], None]]:
        """Gives the way to send each of these items, which returns only once the item was accepted."""
