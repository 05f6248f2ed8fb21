"""Which associations are accepted, and for what."""

import ipaddress
import socket
from collections.abc import Iterable
from functools import cache

from pynetdicom import AllStoragePresentationContexts, build_context
from pynetdicom.presentation import PresentationContext

from hepacs.imaging.dicom.syntaxes import DECODABLE
from hepacs.settings import Peer

# A PACS gives up on a whole study if one report or screenshot in it is not taken.
STORAGE_CLASSES = frozenset(context.abstract_syntax for context in AllStoragePresentationContexts)


def objection(peer: Peer | None, address: str, *, uses_tls: bool) -> str | None:
    """Why a caller is rejected, if it is."""
    if peer is None:
        return "it is not among the peers"
    if not may_send_from(peer, address):
        return "its address is not in its `host` or `sends_from`"
    return "it has to call the TLS port" if peer.tls and not uses_tls else None


def may_send_from(peer: Peer, address: str) -> bool:
    """An AE title is no secret, so the address has to be the peer's too."""
    sender = ipaddress.ip_address(address)
    sender = getattr(sender, "ipv4_mapped", None) or sender
    if any(sender in network for network in peer.sends_from):
        return True
    try:
        own = {ipaddress.ip_address(found[4][0]) for found in socket.getaddrinfo(peer.host, None)}
    except (OSError, UnicodeError):  # the latter for a name such as pacs..example
        return False
    return sender in own


def storage_contexts(requested: Iterable[PresentationContext]) -> list[PresentationContext]:
    """Only the classes that were asked for: pynetdicom copies its whole list for each association."""
    classes = {context.abstract_syntax for context in requested} & STORAGE_CLASSES
    return [_storage_context(sop_class) for sop_class in classes]


@cache
def _storage_context(sop_class: str) -> PresentationContext:
    return build_context(sop_class, list(DECODABLE))
