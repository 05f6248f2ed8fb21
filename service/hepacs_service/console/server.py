"""The console, in a thread of the service."""

import logging
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

import uvicorn
from sqlalchemy import select

from hepacs.domain.errors import HepacsError, InputError
from hepacs.settings import Settings
from hepacs.store.accounts import User
from hepacs.store.database import Database
from hepacs.system.logs import describe
from hepacs_service.background import repeating
from hepacs_service.console.app import create_app
from hepacs_service.console.guard import Guard

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 10
_MOST_CONNECTIONS = 500


@contextmanager
def console_running(settings: Settings, database: Database) -> Iterator[None]:
    own, app = settings.console, create_app(settings, database)
    config = uvicorn.Config(
        Guard(app, own),
        ssl_certfile=own.tls_certificate,
        ssl_keyfile=own.tls_key,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,  # a search's address holds a patient's ID
        proxy_headers=False,  # the guard has to see the real caller first
        server_header=False,
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_keep_alive=75,  # longer than clients and proxies reuse a connection, or a request can be cut
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    try:
        config.load()
    except OSError as error:
        cause = (
            "they are not a certificate and its key in PEM"
            if isinstance(error, ssl.SSLError)
            else describe(error)
        )
        raise InputError(f"console.tls_certificate and tls_key cannot be used: {cause}.") from error
    server = uvicorn.Server(config)
    with (
        _listening_socket(own.host, own.port) as listening,
        closing(app.state.console),
        repeating("Console", app.state.console.tidy, 60),
    ):
        _announce(settings, database)
        thread = threading.Thread(target=server.run, args=([listening],), name="console", daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join(_DRAIN_SECONDS + 2)


def _listening_socket(host: str, port: int) -> socket.socket:
    try:
        listening = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise HepacsError(
            f"The console cannot listen on {host}:{port}: {describe(error)}. Change console.port or host."
        ) from error
    # Connections inherit this. Without it a body waits 40 ms behind its headers.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


def _announce(settings: Settings, database: Database) -> None:
    log.info("The console is at %s.", settings.console.url)
    with database.read() as session:
        if not settings.console.oidc and session.scalar(select(User.id).limit(1)) is None:
            log.warning("Nobody can sign in to it yet. Run: hepacs users add NAME --role admin")
