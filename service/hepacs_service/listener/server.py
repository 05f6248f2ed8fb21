"""The C-ECHO and C-STORE provider."""

import logging
import shutil
import socketserver
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from pydicom import Dataset
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.pdu import P_DATA_TF
from pynetdicom.pdu_primitives import A_RELEASE
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from hepacs.durable import make_folder
from hepacs.errors import HepacsError, InputError
from hepacs.logs import describe
from hepacs.settings import Settings
from hepacs.store.database import DatabaseUnavailable
from hepacs_service.delivery import commitment
from hepacs_service.intake.arrival import ContradictsRequest
from hepacs_service.intake.inbox import Consignment, Inbox
from hepacs_service.listener.access import objection, storage_contexts
from hepacs_service.listener.incoming import Incoming
from hepacs_service.listener.pacing import wait_instead_of_polling
from hepacs_service.tls import listening_context
from hepacs_service.wire import application_entity, tune_connection

log = logging.getLogger(__name__)

# PS3.4 B.2.3
STORED = 0x0000
OUT_OF_RESOURCES = 0xA700
DOES_NOT_MATCH_SOP_CLASS = 0xA900
CANNOT_UNDERSTAND = 0xC000
# PS3.8 9.3.4: rejected for good, by the service user, as the calling AE title is not recognised
_UNKNOWN_CALLER = (0x01, 0x01, 0x03)
_DRAIN_SECONDS = 15


@dataclass
class _Sender:
    """One accepted association."""

    consignment: Consignment
    incoming: Incoming | None = None
    busy: threading.Lock = field(default_factory=threading.Lock)


class _Handlers:
    def __init__(self, settings: Settings, inbox: Inbox, wake: Callable[[], None]) -> None:
        self._settings, self._inbox, self._wake = settings, inbox, wake
        self._senders: dict[Association, _Sender] = {}

    def requested(self, event: evt.Event) -> None:
        association = event.assoc
        request = association.requestor.primitive
        title, address = request.calling_ae_title.strip(), association.requestor.address  # type: ignore[union-attr]
        peer = self._settings.peer(title)
        why = objection(peer, address, uses_tls=isinstance(association.dul.socket.socket, ssl.SSLSocket))  # type: ignore[union-attr]
        if peer is None or why:
            log.warning("Rejected %r at %s: %s.", title, address, why)
            association.acse.send_reject(*_UNKNOWN_CALLER)
            association.kill()
            return
        storage = storage_contexts(association.requestor.requested_contexts)
        if peer.commitment:
            storage.append(commitment.report_context())
        association.acceptor.supported_contexts = association.acceptor.supported_contexts + storage
        wait_instead_of_polling(association)
        self._senders[association] = _Sender(Consignment(peer))

    def rejected(self, event: evt.Event) -> None:
        answer = event.assoc.acceptor.primitive
        log.warning("Rejected %r: %s.", event.assoc.requestor.ae_title, answer.reason_str)  # type: ignore[union-attr]

    def pdu_received(self, event: evt.Event) -> None:
        sender = self._senders.get(event.assoc)
        if sender and isinstance(event.pdu, P_DATA_TF) and event.assoc.dimse.message is None:
            limit = self._settings.listener.max_object_mb
            sender.incoming = Incoming(event.assoc, self._inbox.incoming_dir, limit)

    def store(self, event: evt.Event) -> Dataset:
        assert isinstance(event.request, C_STORE)
        incoming, sender = event.request.DataSet, self._senders[event.assoc]
        assert isinstance(incoming, Incoming)
        answer = Dataset()
        # The images of a C-MOVE name who asked for them.
        mover = event.request.MoveOriginatorApplicationEntityTitle
        sender.consignment.backfill = (mover or "").strip() == self._settings.listener.ae_title
        try:
            with sender.busy:
                self._inbox.admit(incoming.finish(), sender.consignment)
            answer.Status = STORED
        except (HepacsError, OSError) as error:
            answer.Status = _status_of(error)
            answer.ErrorComment = describe(error).encode("ascii", "replace").decode().replace("\\", "/")[:64]
            log.warning("Refused an object from %s: %s", sender.consignment.peer.ae_title, describe(error))
        except Exception:
            answer.Status = CANNOT_UNDERSTAND
            log.exception("Could not store an object from %s.", sender.consignment.peer.ae_title)
        finally:
            incoming.discard()
        return answer

    def reported(self, event: evt.Event) -> tuple[int, None]:
        return commitment.take_report(
            self._settings, self._inbox.database, self._senders[event.assoc].consignment.peer, event
        )

    def answered(self, event: evt.Event) -> None:
        # EVT_RELEASED comes after the answer has gone out, and so races with the connection's close.
        if isinstance(event.primitive, A_RELEASE):  # type: ignore[attr-defined]
            self._end(event.assoc, in_good_order=True)

    def closed(self, event: evt.Event) -> None:
        association = event.assoc
        if association.requestor.primitive is None:
            # A load balancer's probe. Its thread would hold a place for 30 s, waiting for a request.
            association.dul.to_user_queue.put(None)  # type: ignore[arg-type]
        self._end(association, in_good_order=False)

    def _end(self, association: Association, *, in_good_order: bool) -> None:
        if sender := self._senders.pop(association, None):
            with sender.busy:
                if sender.incoming:
                    sender.incoming.discard()
                try:
                    self._inbox.close(sender.consignment, in_good_order=in_good_order)
                except DatabaseUnavailable as error:
                    log.warning("The end of a transfer was not recorded, so its jobs wait longer. %s", error)
            self._wake()


def _status_of(error: Exception) -> int:
    if isinstance(error, ContradictsRequest):
        return DOES_NOT_MATCH_SOP_CLASS
    return CANNOT_UNDERSTAND if isinstance(error, InputError) else OUT_OF_RESOURCES


@contextmanager
def listening(settings: Settings, inbox: Inbox, wake: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Receive until the block ends. `wake` is called when a transfer's end may have made a job due."""
    listener, handlers = settings.listener, _Handlers(settings, inbox, wake)
    entity = application_entity(listener.ae_title)
    entity.require_called_aet = True
    entity.maximum_associations = listener.max_associations
    entity.add_supported_context(Verification)
    events: list = [
        (evt.EVT_CONN_OPEN, tune_connection),
        (evt.EVT_REQUESTED, handlers.requested),
        (evt.EVT_REJECTED, handlers.rejected),
        (evt.EVT_PDU_RECV, handlers.pdu_received),
        (evt.EVT_C_STORE, handlers.store),
        (evt.EVT_N_EVENT_REPORT, handlers.reported),
        (evt.EVT_ACSE_SENT, handlers.answered),
        (evt.EVT_CONN_CLOSE, handlers.closed),
    ]
    ports: list[tuple[int, ssl.SSLContext | None]] = [(listener.port, None)]
    if settings.tls:
        ports.append((settings.tls.port, listening_context(settings.tls)))
    servers = []
    for port, tls in ports:
        try:
            servers.append(entity.make_server((listener.host, port), ssl_context=tls, evt_handlers=events))
        except OSError as error:
            raise HepacsError(f"Cannot listen on {listener.host}:{port}: {error.strerror}.") from error
    # Only now is it certain that no other listener is at work here.
    shutil.rmtree(inbox.incoming_dir, ignore_errors=True)
    make_folder(inbox.incoming_dir)
    inbox.break_off_open_transfers()
    for server, (port, tls) in zip(servers, ports, strict=True):
        server.socket.listen(128)  # type: ignore[union-attr]
        threading.Thread(target=server.serve_forever, args=(0.1,), name="listener", daemon=True).start()
        log.info(
            "Listening as %s on %s:%d%s.", listener.ae_title, listener.host, port, " with TLS" * bool(tls)
        )
    try:
        yield
    finally:
        for server in servers:
            socketserver.BaseServer.shutdown(server)
            server.server_close()
        deadline = time.monotonic() + _DRAIN_SECONDS
        for association in entity.active_associations:
            association.join(max(deadline - time.monotonic(), 0))
        entity.shutdown()
