"""Opening an association to a peer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from hepacs.domain.identity import DEVICE_UID
from hepacs.settings import Peer, Settings
from hepacs.system.logs import describe
from hepacs_service.delivery.destination import Unreachable
from hepacs_service.dicom import dicomweb
from hepacs_service.dicom.application_entity import application_entity, tune_connection
from hepacs_service.dicom.lost_response_patch import reserve_responses_for_requests
from hepacs_service.dicom.tls import calling_context

_ON_OPEN = [(evt.EVT_CONN_OPEN, tune_connection), (evt.EVT_CONN_OPEN, reserve_responses_for_requests)]


@contextmanager
def associated(
    settings: Settings,
    peer: Peer,
    contexts: Sequence[PresentationContext],
    roles: Sequence[Any] = (),
    handlers: Sequence[Any] = (),
) -> Iterator[Association]:
    """An association that is released afterwards. Raises Unreachable with the cause.

    It is not established if the peer is there but takes none of the contexts.
    """
    name = peer.ae_title
    tls_failures: list[str] = []
    tls = calling_context(settings.tls, tls_failures.append) if peer.tls and settings.tls else None
    try:
        association = application_entity(settings.listener.ae_title).associate(
            peer.host,
            peer.port,
            [*contexts, build_context(Verification)],
            ae_title=name,
            ext_neg=list(roles),
            tls_args=(tls, peer.tls_name or peer.host) if tls else None,
            evt_handlers=[*_ON_OPEN, *handlers],
        )
    except (OSError, UnicodeError) as error:
        cause = describe(error) if isinstance(error, OSError) else "that is not a host name"
        raise Unreachable(f"{name} cannot be reached at {peer.host}: {cause}.") from None
    if tls_failures and not association.is_established:
        raise Unreachable(f"TLS with {name} failed: {tls_failures[0]}.")
    if association.is_rejected:
        reason = association.acceptor.primitive.reason_str  # type: ignore[union-attr]
        raise Unreachable(f"{name} rejected the association: {reason}.")
    if not (association.is_established or association.rejected_contexts):
        hint = " It may be down, may not speak TLS there, or may not trust our certificate." if tls else ""
        raise Unreachable(f"{name} does not answer at {peer.host}:{peer.port}.{hint}")
    try:
        yield association
    finally:
        association.release()


def accepts(association: Association, sop_class: str) -> bool:
    return any(context.abstract_syntax == sop_class for context in association.accepted_contexts)


def echo(settings: Settings, peer: Peer) -> None:
    """Check that the peer answers, or raise Unreachable with the cause."""
    if peer.dicomweb:
        with dicomweb.DicomWebClient(settings, peer) as client:
            client.search({"StudyInstanceUID": DEVICE_UID})  # no study has it
    if not peer.host:
        return
    with associated(settings, peer, []) as association:
        if not accepts(association, Verification) or association.send_c_echo().get("Status") != 0:
            raise Unreachable(f"{peer.ae_title} took the association but did not answer the C-ECHO.")
