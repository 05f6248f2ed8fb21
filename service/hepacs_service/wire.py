"""What every DICOM association of ours shares, whichever side opened it."""

import socket

from pynetdicom import AE, _config, evt

from hepacs.identity import IMPLEMENTATION_CLASS_UID

PDU_BYTES = 2**20
_LARGEST_PDU_BYTES = 2**26  # some senders ignore the size that was agreed
IDLE_SECONDS = 300

# pynetdicom otherwise describes every message for a log that we never show.
_config.LOG_HANDLER_LEVEL = "none"


def application_entity(ae_title: str) -> AE:
    entity = AE(ae_title)
    entity.implementation_class_uid = IMPLEMENTATION_CLASS_UID
    entity.implementation_version_name = "HEPACS"
    entity.maximum_pdu_size = PDU_BYTES
    entity.connection_timeout = 10
    entity.dimse_timeout = 120
    entity.network_timeout = IDLE_SECONDS
    return entity


def tune_connection(event: evt.Event) -> None:
    """On EVT_CONN_OPEN. pynetdicom reads 4 kB at a time, for ever, and as much as a peer announces."""
    transport = event.assoc.dul.socket
    assert transport and transport.socket
    connection = transport.socket
    connection.settimeout(IDLE_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def receive(count: int) -> bytearray:
        if count > _LARGEST_PDU_BYTES:
            raise OSError(f"a PDU of {count} bytes is over the limit")
        data, filled = bytearray(count), 0
        while filled < count and (read := connection.recv_into(memoryview(data)[filled:])):
            filled += read
            if hasattr(socket, "TCP_QUICKACK"):
                # A peer that uses Nagle's algorithm would wait 40 ms for our delayed acknowledgement.
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return data if filled == count else data[:filled]

    transport.recv = receive  # type: ignore[method-assign, assignment]
