"""Serving C-STORE, for the listener and for C-GET.

pynetdicom holds a data set either in memory or in the system's temporary folder, with no limit, and answers
nothing when that is full. So each fragment is taken out of its PDU as it arrives, and buffered here.
"""

import logging
import shutil
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import SpooledTemporaryFile

from pydicom import Dataset
from pydicom.uid import UID
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dsutils import encode_file_meta
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import register_uid, uid_to_service_class

from hepacs.domain.errors import HepacsError, InputError
from hepacs.system.logs import describe
from hepacs_service.intake.arrival import ContradictsRequest

log = logging.getLogger(__name__)

# PS3.4 B.2.3
STORED = 0x0000
OUT_OF_RESOURCES = 0xA700
DOES_NOT_MATCH_SOP_CLASS = 0xA900
CANNOT_UNDERSTAND = 0xC000
# PS3.8 E.2: the first byte of each fragment of a message
_IS_COMMAND, _IS_LAST = 0b01, 0b10
_IN_MEMORY_BYTES = 2**21
_LARGEST_OTHER_MESSAGE_MB = 16
_MOST_UNANSWERED = 16


def is_storage_class(uid: str) -> bool:
    """Private, retired and new classes count too, and are registered with pynetdicom on the way."""
    if uid_to_service_class(uid) is ServiceClass and (UID(uid).name == uid or "Storage" in UID(uid).name):
        register_uid(uid, f"Storage_{uid.encode().hex()}", StorageServiceClass)
    return issubclass(uid_to_service_class(uid), StorageServiceClass)


class _DataSetBuffer:
    """An error waits for `save`, as the sender can be answered only when it has sent everything."""

    def __init__(self, folder: Path, max_mb: int) -> None:
        # The file has no name, so a broken association or a crash leaves nothing.
        self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(folder))  # noqa: SIM115
        self._max_mb = max_mb
        self._error: Exception | None = None

    def write(self, fragment: bytes) -> None:
        try:
            if not self._error and self._file.write(fragment) and self._file.tell() > self._max_mb * 2**20:
                raise InputError(f"the object is over the limit of {self._max_mb} MB")
        except (InputError, OSError) as error:
            self._error = error
            self.close()

    def save(self, path: Path, event: evt.Event) -> None:
        """As a Part 10 file."""
        if self._error:
            raise self._error
        with self._file, path.open("xb") as target:
            target.write(bytes(128) + b"DICM" + encode_file_meta(event.file_meta))
            self._file.seek(0)
            shutil.copyfileobj(self._file, target, _IN_MEMORY_BYTES)

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()


class StorageProvider:
    """Gives `store` each object of an association, as a file in `folder` that is removed afterwards.

    What `store` raises becomes the status of the response. `first_error` says why one was refused.
    """

    def __init__(
        self, association: Association, folder: Path, max_mb: int, store: Callable[[Path, evt.Event], None]
    ) -> None:
        self._folder, self._max_mb, self._store = folder, max_mb, store
        self._storage_contexts: set[int | None] = set()
        self._arriving: _DataSetBuffer | None = None
        self._unanswered = deque[_DataSetBuffer]()
        self._bytes_in_memory = 0
        self.first_error: Exception | None = None
        self.deferred: set[str | None] = set()
        """The UIDs of the objects that the sender was told to send again later, and has not."""
        association.bind(evt.EVT_PDU_RECV, self._take_fragments)
        association.bind(evt.EVT_DIMSE_RECV, self._message_ended)
        association.bind(evt.EVT_C_STORE, self._respond)
        association.bind(evt.EVT_CONN_CLOSE, lambda _: self._arriving.close() if self._arriving else None)

    def _take_fragments(self, event: evt.Event) -> None:
        for item in getattr(event.pdu, "presentation_data_value_items", ()):
            value = item.presentation_data_value
            if value[0] & _IS_COMMAND or not self._is_storage(event.assoc, item.presentation_context_id):
                self._bytes_in_memory += len(value)
                continue
            self._arriving = self._arriving or _DataSetBuffer(self._folder, self._max_mb)
            self._arriving.write(value[1:])
            item.presentation_data_value = value[:1]
            if value[0] & _IS_LAST:
                self._unanswered.append(self._arriving)
                self._arriving = None
        is_too_large = self._bytes_in_memory > _LARGEST_OTHER_MESSAGE_MB * 2**20
        if (is_too_large or len(self._unanswered) > _MOST_UNANSWERED) and event.assoc.is_established:
            log.warning("Aborted %s: its messages are over the limit.", event.assoc.remote["ae_title"])
            event.assoc.abort(block=False)

    def _is_storage(self, association: Association, context_id: int) -> bool:
        self._storage_contexts = self._storage_contexts or {
            each.context_id
            for each in association.accepted_contexts
            if is_storage_class(str(each.abstract_syntax))
        }
        return context_id in self._storage_contexts

    def _message_ended(self, _: evt.Event) -> None:
        self._bytes_in_memory = 0

    def _respond(self, event: evt.Event) -> Dataset:
        # Nothing that the sender chose is part of the path.
        path, response = self._folder / f"{uuid.uuid4().hex}.dcm", Dataset()
        try:
            if not self._unanswered:
                raise InputError("the request carries no data set")
            self._unanswered.popleft().save(path, event)
            self._store(path, event)
            response.Status = STORED
        except Exception as error:
            self.first_error = self.first_error or error
            is_foreseen = isinstance(error, HepacsError | OSError)
            sender, cause = event.assoc.remote["ae_title"], describe(error)
            log.warning("Refused an object from %s: %s", sender, cause, exc_info=not is_foreseen)
            response.Status = _status_of(error) if is_foreseen else CANNOT_UNDERSTAND
            response.ErrorComment = cause.encode("ascii", "replace").decode().replace("\\", "/")[:64]
        finally:
            path.unlink(missing_ok=True)
        note = self.deferred.add if response.Status == OUT_OF_RESOURCES else self.deferred.discard
        note(getattr(event.request, "AffectedSOPInstanceUID", None))
        return response


def _status_of(error: Exception) -> int:
    if isinstance(error, ContradictsRequest):
        return DOES_NOT_MATCH_SOP_CLASS
    return CANNOT_UNDERSTAND if isinstance(error, InputError) else OUT_OF_RESOURCES
