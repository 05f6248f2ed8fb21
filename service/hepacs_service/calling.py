"""Opening an association to a peer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from hepacs.errors import HepacsError
from hepacs.settings import Peer, Settings
from hepacs_service.wire import application_entity, tune_connection


class Unreachable(HepacsError):
    """Nothing can be asked of the peer now."""


@contextmanager
def associated(
    settings: Settings,
    peer: Peer,
    contexts: Sequence[PresentationContext],
    roles: Sequence[Any] = (),
    handlers: Sequence[Any] = (),
) -> Iterator[Association]:
    """The association is not established if the peer is there but takes none of the contexts."""
    name = peer.ae_title
    association = application_entity(settings.listener.ae_title).associate(
        peer.host,
        peer.port,
        [*contexts, build_context(Verification)],
        ae_title=name,
        ext_neg=list(roles),
        evt_handlers=[(evt.EVT_CONN_OPEN, tune_connection), *handlers],
    )
    if association.is_rejected:
        reason = association.acceptor.primitive.reason_str  # type: ignore[union-attr]
        raise Unreachable(f"{name} rejected the association: {reason}.")
    if not (association.is_established or association.rejected_contexts):
        raise Unreachable(f"{name} does not answer at {peer.host}:{peer.port}.")
    try:
        yield association
    finally:
        association.release()


def accepts(association: Association, sop_class: str) -> bool:
    return any(context.abstract_syntax == sop_class for context in association.accepted_contexts)


def echo(settings: Settings, peer: Peer) -> None:
    """Check that the peer answers, or raise Unreachable with the cause."""
    with associated(settings, peer, []) as association:
        if not accepts(association, Verification) or association.send_c_echo().get("Status") != 0:
            raise Unreachable(f"{peer.ae_title} took the association but did not answer the C-ECHO.")
