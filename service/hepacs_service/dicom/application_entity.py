"""What every DICOM association of ours shares, whichever side opened it."""

import socket
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pynetdicom import AE, _config, evt, pdu_items, presentation, utils
from pynetdicom.association import Association
from pynetdicom.transport import AssociationSocket

from hepacs.domain.identity import IMPLEMENTATION_CLASS_UID

IMPLEMENTATION_VERSION = "HEPACS"
_PDU_BYTES = 2**20
_LARGEST_PDU_BYTES = 2**26  # some senders ignore the size that was agreed
_READ_BYTES = 2**17
_IDLE_SECONDS = 300

# pynetdicom otherwise describes every message for a log that we never show.
_config.LOG_HANDLER_LEVEL = "none"
# It also checks the same few UIDs 700 times for each association, which takes as long as ten images.
pdu_items.set_uid = presentation.set_uid = lru_cache(maxsize=1024)(utils.set_uid)


def application_entity(ae_title: str) -> AE:
    entity = AE(ae_title)
    entity.implementation_class_uid = IMPLEMENTATION_CLASS_UID
    entity.implementation_version_name = IMPLEMENTATION_VERSION
    entity.maximum_pdu_size = _PDU_BYTES
    entity.connection_timeout = 10
    entity.dimse_timeout = 120
    entity.network_timeout = _IDLE_SECONDS
    return entity


def tune_connection(event: evt.Event) -> None:
    """On EVT_CONN_OPEN."""
    _Transport.replace(event.assoc.dul.socket)
    _keep_answers_for_the_asker(event.assoc)


class _Transport(AssociationSocket):
    """pynetdicom reads 4 kB at a time, for ever, and as much as a peer announces.

    This reads ahead, as each system call hands the interpreter to another thread.
    """

    _connection: socket.socket
    _unread = memoryview(b"")

    @classmethod
    def replace(cls, transport: Any) -> None:
        transport.__class__ = cls
        transport._connection = transport.socket
        transport.socket.settimeout(_IDLE_SECONDS)
        transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @property
    def ready(self) -> bool:
        return bool(self._unread) or super().ready

    def recv(self, nr_bytes: int) -> bytearray:
        if nr_bytes > _LARGEST_PDU_BYTES:
            raise OSError(f"a PDU of {nr_bytes} bytes is over the limit")
        data = bytearray()
        while missing := nr_bytes - len(data):
            self._unread = self._unread or memoryview(self._connection.recv(_READ_BYTES))
            if not self._unread:
                break
            data += self._unread[:missing]
            self._unread = self._unread[missing:]
        return data

    def send(self, bytestream: bytes) -> None:
        super().send(bytestream)
        # Once we have answered, Linux delays its acknowledgements, and a peer that uses Nagle's algorithm
        # would wait 40 ms for each.
        if hasattr(socket, "TCP_QUICKACK"):
            with suppress(OSError):
                self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


def _keep_answers_for_the_asker(association: Association) -> None:
    """pynetdicom pauses its reactor while a request waits for its answer, but may think it paused too soon.

    The reactor, which alone asks without blocking, would then take that answer and drop it.
    """
    get_message = association.dimse.get_msg

    def get_unless_paused(block: bool = False) -> Any:
        return get_message(block) if block or association._reactor_checkpoint.is_set() else (None, None)

    association.dimse.get_msg = get_unless_paused  # type: ignore[method-assign]
