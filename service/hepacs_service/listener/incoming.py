"""Writing a C-STORE's data set to disk as it arrives, so that memory does not grow with its size.

pynetdicom's own chunked mode is process-wide, has no size limit, and aborts the association when the
disk is full, where the sender should be told to try again.
"""

import contextlib
import uuid
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

from pynetdicom.association import Association
from pynetdicom.dimse_messages import C_STORE_RQ, DIMSEMessage
from pynetdicom.dsutils import create_file_meta, encode_file_meta

from hepacs.errors import InputError
from hepacs.identity import IMPLEMENTATION_CLASS_UID


class Incoming(BytesIO):
    """Takes the place of the buffer of the next message on an association."""

    def __init__(self, association: Association, folder: Path, max_mb: int) -> None:
        super().__init__()
        self._association, self._folder, self._max_mb = association, folder, max_mb
        self._path: Path | None = None
        self._file: BinaryIO | None = None
        self._size = 0
        self._failure: Exception | None = None
        self._message: DIMSEMessage | None = DIMSEMessage()
        self._message.data_set = self
        association.dimse.message = self._message

    def write(self, fragment: Any) -> int:
        self._size += len(fragment)
        if self._size > self._max_mb * 2**20 and not self._failure:
            self._failure = InputError(f"the object is over the limit of {self._max_mb} MB")
            self.discard()
        if self._failure:
            return len(fragment)
        if not isinstance(self._message, C_STORE_RQ):
            return super().write(fragment)
        try:
            return (self._file or self._start(self._message)).write(fragment)
        except OSError as error:
            self._failure = error
            return len(fragment)

    def _start(self, message: DIMSEMessage) -> BinaryIO:
        contexts = {context.context_id: context for context in self._association.accepted_contexts}
        meta = create_file_meta(
            sop_class_uid=message.command_set.AffectedSOPClassUID,
            sop_instance_uid=message.command_set.AffectedSOPInstanceUID,
            transfer_syntax=contexts[message.context_id].transfer_syntax[0],
            implementation_uid=IMPLEMENTATION_CLASS_UID,  # type: ignore[arg-type]
            implementation_version="HEPACS",
        )
        self._path = self._folder / f"{uuid.uuid4().hex}.dcm"
        self._file = self._path.open("xb")
        self._file.write(bytes(128) + b"DICM" + encode_file_meta(meta))
        return self._file

    def finish(self) -> Path:
        """The complete file, or the reason why there is none."""
        if self._failure:
            raise self._failure
        if not (self._file and self._path):
            raise InputError("the request carries no data set")
        self._file.close()
        return self._path

    def discard(self) -> None:
        self._message = None
        with contextlib.suppress(OSError):
            if self._file:
                self._file.close()
        if self._path:
            self._path.unlink(missing_ok=True)
