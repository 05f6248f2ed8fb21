"""TLS for DICOM: version 1.2 or later, and both sides show a certificate (PS3.15 B.12)."""

import logging
import socket
import ssl
from collections.abc import Callable
from typing import Any

from hepacs.domain.errors import InputError
from hepacs.settings import Tls
from hepacs_service.dicom.application_entity import PduLimitedSocket

log = logging.getLogger(__name__)


class _Socket(PduLimitedSocket, ssl.SSLSocket):
    """pynetdicom swallows a failure of TLS, whose cause is the one thing that an admin needs."""

    def do_handshake(self, block: bool = False) -> None:
        self._reporting(super().do_handshake, block)

    def read(self, *arguments: Any) -> Any:
        return self._reporting(super().read, *arguments)

    def _reporting(self, call: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return call(*arguments)
        except ssl.SSLError as error:
            # One that is only closed, as by a load balancer's probe, has not failed.
            if isinstance(self.context, _Context) and not isinstance(error, ssl.SSLEOFError):
                cause = getattr(error, "verify_message", None) or error.reason or "no reason given"
                self.context.on_failure(cause.replace("_", " ").lower().rstrip("."))
            raise


class _Context(ssl.SSLContext):
    sslsocket_class = _Socket
    on_failure: Callable[[str], object]

    def wrap_socket(self, sock: socket.socket, server_side: bool = False, **options: Any) -> ssl.SSLSocket:  # type: ignore[override]
        # A handshake in the accepting thread would let one silent caller block all others. The first
        # read, in the association's own thread, does it instead.
        return super().wrap_socket(sock, server_side, do_handshake_on_connect=not server_side, **options)


def calling_context(tls: Tls, on_failure: Callable[[str], object]) -> ssl.SSLContext:
    return _context(ssl.PROTOCOL_TLS_CLIENT, tls, on_failure)


class _RenewingContext(ssl.SSLContext):
    """Gives each caller the certificate that is on disk now, or the last that could be read."""

    tls: Tls
    current: ssl.SSLContext

    def wrap_socket(self, sock: socket.socket, server_side: bool = False, **options: Any) -> ssl.SSLSocket:  # type: ignore[override]
        try:
            self.current = _server_context(self.tls)
        except InputError as error:  # perhaps in the middle of a renewal
            log.warning("The earlier certificate stays in use: %s", error)
        return self.current.wrap_socket(sock, server_side, **options)


def listening_context(tls: Tls) -> ssl.SSLContext:
    context = _RenewingContext(ssl.PROTOCOL_TLS_SERVER)
    context.tls, context.current = tls, _server_context(tls)
    return context


def _server_context(tls: Tls) -> ssl.SSLContext:
    context = _context(
        ssl.PROTOCOL_TLS_SERVER, tls, lambda why: log.warning("A caller's TLS failed: %s.", why)
    )
    context.num_tickets = 0
    return context


def show_certificate(context: ssl.SSLContext, tls: Tls) -> None:
    try:
        context.load_cert_chain(tls.certificate, tls.private_key, password="")
    except OSError:
        raise InputError(
            "tls.certificate and tls.private_key must be a readable pair in PEM, with no passphrase."
        ) from None


def _context(protocol: Any, tls: Tls, on_failure: Callable[[str], object]) -> ssl.SSLContext:
    context = _Context(protocol)
    context.on_failure = on_failure
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_ciphers("ECDHE+AESGCM:ECDHE+CHACHA20:DHE+AESGCM")
    show_certificate(context, tls)
    try:
        context.load_verify_locations(tls.ca_file)
    except OSError:
        raise InputError("tls.ca_file cannot be read as certificates in PEM.") from None
    return context
