"""Whom to trust and how to sign in, for any web server that hepacs calls."""

import base64
import ssl

from hepacs.domain.errors import InputError
from hepacs.settings import WebServer
from hepacs_service.delivery.destination import Unreachable


def trust(server: WebServer, section: str) -> ssl.SSLContext:
    """`section` is where the server stands in the settings."""
    if server.url.scheme != "https":
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # never used, and spares loading the authorities
    try:
        return ssl.create_default_context(cafile=server.ca_file)
    except OSError:
        raise InputError(f"{section}.ca_file cannot be read as certificates in PEM.") from None


def authorization(server: WebServer, section: str) -> dict[str, str]:
    if server.password:
        pair = f"{server.user}:{server.password.get_secret_value()}"
        return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
    secret = server.token.get_secret_value() if server.token else ""
    if server.token_file:
        try:
            secret = server.token_file.read_text(encoding="utf-8-sig")
        except (OSError, ValueError):
            raise Unreachable(f"{section}.token_file cannot be read.") from None
    if not ((secret := secret.strip()).isascii() and secret.isprintable()):
        raise InputError(f"{section}.token must be one line of ASCII.")
    return {"Authorization": f"Bearer {secret}"} if secret else {}
