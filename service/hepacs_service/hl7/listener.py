"""The MLLP listener."""

import ipaddress
import logging
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from hepacs.domain.errors import HepacsError
from hepacs.settings import Settings
from hepacs.store.database import Database
from hepacs_service.hl7.mllp import FrameReader, TooLarge, framed
from hepacs_service.hl7.receiving import Ack, answer, receive

IDLE_SECONDS = 3600
MESSAGE_SECONDS = 60

log = logging.getLogger(__name__)


@contextmanager
def listening(settings: Settings, database: Database) -> Iterator[None]:
    """Take HL7 messages until the block ends, if `hl7.port` is set."""
    if settings.hl7.port is None:
        yield
        return
    try:
        server = _Server((settings.hl7.host, settings.hl7.port), settings, database)
    except OSError as error:
        where = f"{settings.hl7.host}:{settings.hl7.port}"
        raise HepacsError(f"hepacs cannot listen for HL7 on {where}: {error.strerror}.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="HL7 listener", daemon=True).start()
        log.info("Listening for HL7 on %s:%d.", settings.hl7.host, settings.hl7.port)
        try:
            yield
        finally:
            server.shutdown()
            # A message that is being stored is still answered, and closing the server waits for that.
            while server.connections:
                with suppress(OSError, KeyError):
                    server.connections.pop().shutdown(socket.SHUT_RD)


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    request_queue_size = 64

    def __init__(self, address: tuple[str, int], settings: Settings, database: Database) -> None:
        self.settings, self.database = settings, database
        self.connections: set[socket.socket] = set()
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, socketserver.BaseRequestHandler)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        sender = ipaddress.ip_address(client_address[0])
        sender = getattr(sender, "ipv4_mapped", None) or sender
        allowed = self.settings.hl7.allow_from
        if not (any(sender in network for network in allowed) if allowed else sender.is_loopback):
            log.warning("An HL7 connection from %s was closed: it is not in hl7.allow_from.", sender)
            return False
        if len(self.connections) >= self.settings.hl7.max_connections:
            log.warning("An HL7 connection from %s was closed: hl7.max_connections are open.", sender)
            return False
        self.connections.add(request)
        return True

    def finish_request(self, request: Any, client_address: Any) -> None:
        limit = self.settings.hl7.max_message_mb
        reader = FrameReader(request, limit * 2**20)
        with suppress(OSError):  # The sender is gone or silent, and will send again what had no answer.
            request.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            while request in self.connections:
                try:
                    if (message := reader.read(IDLE_SECONDS, MESSAGE_SECONDS)) is None:
                        return
                    reply = receive(message, self.settings, self.database)
                except TooLarge as error:
                    reply = answer(error.start, Ack.TOO_LARGE, f"The message is over {limit} MiB.")
                request.settimeout(MESSAGE_SECONDS)
                request.sendall(framed(reply))

    def shutdown_request(self, request: Any) -> None:
        self.connections.discard(request)
        super().shutdown_request(request)
