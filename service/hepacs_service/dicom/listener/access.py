"""Which associations are accepted, and for what."""

import ipaddress
import socket
from collections.abc import Iterable

from pydicom.uid import AllTransferSyntaxes
from pynetdicom import build_context
from pynetdicom.presentation import PresentationContext

from hepacs.imaging.dicom.syntaxes import DECODABLE, IMAGE_CLASSES, SEGMENTATION_CLASSES
from hepacs.settings import Peer
from hepacs_service.dicom.storage import is_storage_class

_ANY_SYNTAX = list(dict.fromkeys([*DECODABLE, *AllTransferSyntaxes]))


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
    """Every storage class that was asked for, as a PACS gives up on a study if one object is not taken.

    Only what is analysed has to be decodable.
    """
    analysed = (*IMAGE_CLASSES, *SEGMENTATION_CLASSES)
    classes = filter(is_storage_class, {str(context.abstract_syntax) for context in requested})
    return [build_context(each, list(DECODABLE) if each in analysed else _ANY_SYNTAX) for each in classes]
