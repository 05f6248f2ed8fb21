"""Serving C-STORE in the thread that reads an association's socket.

pynetdicom negotiates, reads the PDUs and serves every other message. Its own C-STORE holds the data set in
memory, or on disk with no limit and no answer when that is full, and costs more than the rest of the way in.
"""

import logging
from collections.abc import Callable
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from pydicom import Dataset
from pydicom.filereader import read_dataset
from pynetdicom.association import Association
from pynetdicom.pdu_primitives import P_DATA

from hepacs.domain.errors import InputError
from hepacs.imaging.dicom import encoding
from hepacs.imaging.dicom.elements import integer, string
from hepacs.system.logs import describe
from hepacs_service.dicom.listener.incoming import Incoming

log = logging.getLogger(__name__)

# PS3.4 B.2.3
STORED = 0x0000
OUT_OF_RESOURCES = 0xA700
DOES_NOT_MATCH_SOP_CLASS = 0xA900
CANNOT_UNDERSTAND = 0xC000
# PS3.7 E.1
_C_STORE_RQ, _C_STORE_RSP, _NO_DATA_SET = 0x0001, 0x8001, 0x0101
# PS3.8 E.2: the first byte of each fragment of a message
_IS_COMMAND, _IS_LAST = 0b01, 0b10
_LARGEST_OTHER_MESSAGE_MB = 16


class Answer(NamedTuple):
    status: int
    comment: str = ""


class Storing:
    """Takes over an association's C-STORE requests. `store` is given each, once it is in `folder`."""

    def __init__(
        self, association: Association, folder: Path, max_mb: int, store: Callable[[Incoming], Answer]
    ) -> None:
        self._association, self._folder, self._max_mb, self._store = association, folder, max_mb, store
        self._command = bytearray()
        self._incoming: Incoming | None = None
        self._bytes_in_memory = 0
        self._pass_on = association.dimse.receive_primitive
        association.dimse.receive_primitive = self._receive  # type: ignore[method-assign]

    def discard(self) -> None:
        """Remove what has come of an object that will never be whole."""
        if self._incoming:
            self._incoming.discard()

    @cached_property
    def _syntaxes(self) -> dict[int | None, str]:
        return {each.context_id: each.transfer_syntax[0] for each in self._association.accepted_contexts}

    def _receive(self, primitive: P_DATA) -> None:
        try:
            for context_id, fragment in primitive.presentation_data_value_list:
                self._take(context_id, fragment[0], memoryview(fragment)[1:])
        except Exception as error:  # noqa: BLE001  it would end pynetdicom's thread with no word to anyone
            log.warning("Broke off with %s: %s.", self._association.remote["ae_title"], describe(error))
            self._association.abort(block=False)

    def _take(self, context_id: int, kind: int, fragment: memoryview) -> None:
        if self._incoming:
            if kind & _IS_COMMAND:
                raise InputError("it began a message in the middle of another")
            self._incoming.write(fragment)
            if kind & _IS_LAST:
                self._finish(context_id)
            return
        self._bytes_in_memory += len(fragment)
        if self._bytes_in_memory > _LARGEST_OTHER_MESSAGE_MB * 2**20:
            raise InputError(f"a message is over the limit of {_LARGEST_OTHER_MESSAGE_MB} MB")
        if not kind & _IS_COMMAND:
            self._pass_on(_p_data(context_id, kind, fragment))
        else:
            self._command += fragment
            if kind & _IS_LAST:
                self._begin(context_id)

    def _begin(self, context_id: int) -> None:
        encoded, self._command, self._bytes_in_memory = self._command, bytearray(), 0
        command = read_dataset(BytesIO(encoded), is_implicit_VR=True, is_little_endian=True)
        if integer(command, "CommandField") != _C_STORE_RQ:
            self._pass_on(_p_data(context_id, _IS_COMMAND | _IS_LAST, encoded))
            return
        if context_id not in self._syntaxes:
            raise InputError("it used a presentation context that was not accepted")
        self._incoming = Incoming(command, self._syntaxes[context_id], self._folder, self._max_mb)
        if integer(command, "CommandDataSetType") == _NO_DATA_SET:
            self._finish(context_id)

    def _finish(self, context_id: int) -> None:
        assert self._incoming
        response = _response(self._incoming.command, self._store(self._incoming))
        self._incoming = None
        room = self._association.dimse.maximum_pdu_size - 6  # a peer that sets no limit says 0
        while response and self._association.is_established:
            fragment, response = (response[:room], response[room:]) if room > 0 else (response, b"")
            kind = _IS_COMMAND if response else _IS_COMMAND | _IS_LAST
            self._association.dul.send_pdu(_p_data(context_id, kind, fragment))


def _p_data(context_id: int, kind: int, fragment: bytes | bytearray | memoryview) -> P_DATA:
    primitive = P_DATA()
    primitive.presentation_data_value_list.append((context_id, bytes([kind]) + fragment))
    return primitive


def _response(request: Dataset, answer: Answer) -> bytes:
    """A C-STORE-RSP (PS3.7 9.3.1.2), which pynetdicom takes 0.5 ms to write."""
    return encoding.command(
        AffectedSOPClassUID=string(request, "AffectedSOPClassUID") or None,
        CommandField=_C_STORE_RSP,
        MessageIDBeingRespondedTo=integer(request, "MessageID"),
        CommandDataSetType=_NO_DATA_SET,
        Status=answer.status,
        ErrorComment=answer.comment.encode("ascii", "replace").decode() or None,
        AffectedSOPInstanceUID=string(request, "AffectedSOPInstanceUID") or None,
    )
