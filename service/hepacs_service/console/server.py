"""The console's web server. `hepacs serve` opens the socket, and the console's own process answers on it.

A request therefore waits while that process starts, and a codec that crashes there cannot stop the listener.
"""

import logging
import signal
import socket
import ssl
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

import uvicorn

from hepacs.domain.errors import HepacsError, InputError
from hepacs.settings import Console, Settings
from hepacs.store import accounts
from hepacs.store.database import Database
from hepacs.system.logs import describe
from hepacs_service.background import repeating
from hepacs_service.console.guard import Guard

log = logging.getLogger(__name__)

DRAIN_SECONDS = 10
_MOST_CONNECTIONS = 500


def check_certificate(own: Console) -> None:
    try:
        if own.tls_certificate:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(own.tls_certificate, own.tls_key, "")
    except OSError as error:
        is_malformed = isinstance(error, ssl.SSLError)
        cause = "they are not a certificate and its key in PEM" if is_malformed else describe(error)
        raise InputError(f"console.tls_certificate and tls_key cannot be used: {cause}.") from error


def listening_socket(own: Console) -> socket.socket:
    """Raises HepacsError if the port or the certificate cannot be used."""
    check_certificate(own)
    family = socket.AF_INET6 if ":" in own.host else socket.AF_INET
    try:
        listening = socket.create_server((own.host, own.port), family=family)
    except OSError as error:
        cause = f"{own.host}:{own.port}: {describe(error)}"
        raise HepacsError(f"The console cannot listen on {cause}. Change console.port or host.") from error
    # Connections inherit this. Without it a body waits 40 ms behind its headers.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


@contextmanager
def console_server(settings: Settings, database: Database) -> Iterator[uvicorn.Server]:
    """Gives a server that is ready to run on the listening socket."""
    from hepacs_service.console.app import create_app  # the imaging libraries stay out of `hepacs serve`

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
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    log.info("The console is at %s.", own.url)
    with database.read() as session:
        if not (own.oidc or accounts.users(session)):
            log.warning("Nobody can sign in to it yet. Run: hepacs users add NAME --role admin")
    with closing(app.state.console), repeating("Console", app.state.console.tidy, 60):
        yield uvicorn.Server(config)


def run_console(settings: Settings, descriptor: int) -> None:
    """Answer on the socket that `hepacs serve` has handed down, until SIGTERM."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # uvicorn raises it again once it has drained
    with console_server(settings, Database(settings)) as server:
        server.run([socket.socket(fileno=descriptor)])
