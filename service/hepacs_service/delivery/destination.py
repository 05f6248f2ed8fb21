"""What a destination is handed, and how it can fail."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from pydicom.dataset import FileMetaDataset
from pydicom.filereader import read_file_meta_info

from hepacs.domain.errors import HepacsError
from hepacs.system.logs import describe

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
class OutboxItem:
    """One row of the outbox."""

    delivery_id: int
    job_id: int
    file: Path
    retracts: bool
    was_unanswered: bool
    """The destination may have it from an earlier try."""


def file_meta(file: Path) -> FileMetaDataset:
    """What one of our DICOM files says of itself. Raises Refusal if it is lost or damaged."""
    try:
        meta = read_file_meta_info(file)
    except Exception as error:  # pydicom has no one class for damaged input
        raise Refusal(f"The file cannot be read: {describe(error)}.") from error
    if "TransferSyntaxUID" not in meta:  # it follows the class and the instance
        raise Refusal("The file cannot be read: it is cut short.")
    return meta


Send = Callable[[OutboxItem], None]
"""Returns only once the item was accepted."""


@dataclass(frozen=True)
class Destination:
    name: str
    connected: Callable[[Sequence[OutboxItem]], AbstractContextManager[Send]]
    """Gives the way to send each of these items."""
    gets_results: bool = True
    """If not, it is sent only retractions."""
    commits: bool = False
    """Whether it is asked for storage commitment."""
    withdraws_replaced: bool = False
    """Whether it gets a rejection note for replaced versions."""
