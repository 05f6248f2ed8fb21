"""The data set of one C-STORE, written to disk as it arrives, so that memory does not grow with its size."""

import uuid
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset

from hepacs.domain.errors import InputError
from hepacs.imaging.dicom.elements import string
from hepacs.imaging.dicom.encoding import file_opening
from hepacs_service.dicom.application_entity import IMPLEMENTATION_VERSION


class Incoming:
    """Trouble is kept for `finish`, as the sender can be answered only when it has sent everything."""

    def __init__(self, command: Dataset, transfer_syntax: str, folder: Path, max_mb: int) -> None:
        self.command, self._max_mb = command, max_mb
        # Nothing that the sender chose is part of the path.
        self._path = folder / f"{uuid.uuid4().hex}.dcm"
        uids = string(command, "AffectedSOPClassUID"), string(command, "AffectedSOPInstanceUID")
        self._opening = file_opening(*uids, transfer_syntax, IMPLEMENTATION_VERSION)
        self._file: BinaryIO | None = None
        self._size = 0
        self._failure: Exception | None = None

    def write(self, fragment: memoryview) -> None:
        if self._failure:
            return
        self._size += len(fragment)
        try:
            if self._size > self._max_mb * 2**20:
                raise InputError(f"the object is over the limit of {self._max_mb} MB")
            if self._file is None:
                self._file = self._path.open("xb")
                self._file.write(self._opening)
            self._file.write(fragment)
        except (InputError, OSError) as error:
            self._failure = error
            self.discard()

    def finish(self) -> Path:
        """The complete file, or the reason why there is none."""
        if self._failure:
            raise self._failure
        if self._file is None:
            raise InputError("the request carries no data set")
        self._file.close()
        return self._path

    def discard(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()
            self._path.unlink(missing_ok=True)
