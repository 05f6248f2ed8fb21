"""What a destination is handed, and how it can fail."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from hepacs.errors import HepacsError


class Unreachable(HepacsError):
    """Nothing can be sent to the destination now."""


@dataclass(frozen=True)
class Parcel:
    """The files of one result that are due at one destination."""

    result_id: int
    files: list[Path]


@dataclass(frozen=True)
class Receipt:
    """How one file fared."""

    file: Path
    error: str | None = None
    max_attempts: int | None = None
    """How often a file with this error is tried before it counts as refused. None: for ever."""


class Destination(Protocol):
    name: str

    def send(self, parcel: Parcel) -> Iterator[Receipt]:
        """Gives a receipt as each file is answered. May raise Unreachable at any point."""
