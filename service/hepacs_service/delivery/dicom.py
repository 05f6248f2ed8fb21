"""Delivery to a peer, by C-STORE or by STOW-RS."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import pydicom
from pydicom.filereader import read_file_meta_info
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import build_context
from pynetdicom.association import Association
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from hepacs.settings import Peer, Settings
from hepacs_service import dicomweb
from hepacs_service.calling import accepts, associated
from hepacs_service.delivery.parcel import USUAL_TRIES, BrokenOff, Item, Refusal, Unreachable

_ALREADY_THERE = 0x0111
_CLASS_NOT_SUPPORTED = 0x0122


class DicomPeer:
    def __init__(self, settings: Settings, peer: Peer) -> None:
        self.name, self.gets_results, self.commits = peer.ae_title, peer.deliver, peer.commitment
        self._settings, self._peer = settings, peer

    @contextmanager
    def connected(self, items: Sequence[Item]) -> Iterator[Callable[[Item], None]]:
        if self._peer.dicomweb:
            with dicomweb.Client(self._settings, self._peer) as client:
                yield lambda item: self._check(client.store(item.file) or 0)
            return
        classes = {read_file_meta_info(item.file).MediaStorageSOPClassUID for item in items}
        contexts = [build_context(each, [ExplicitVRLittleEndian, ImplicitVRLittleEndian]) for each in classes]
        with associated(self._settings, self._peer, contexts) as association:
            yield lambda item: self._store(association, pydicom.dcmread(item.file))

    def _store(self, association: Association, dataset: pydicom.Dataset) -> None:
        if not accepts(association, dataset.SOPClassUID):
            raise Refusal(f"{self.name} does not take {dataset.SOPClassUID.name}.", tries=1)
        if not association.is_established:
            raise Unreachable(f"{self.name} ended the association early.")
        status = association.send_c_store(dataset).get("Status")
        if status is None:
            raise BrokenOff(f"{self.name} broke off the association or stopped answering.")
        self._check(status)

    def _check(self, status: int) -> None:
        if code_to_category(status) in ("Success", "Warning") or status == _ALREADY_THERE:
            return
        meaning = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", "unknown status"))[1]
        out_of_resources = status >> 8 == 0xA7
        tries = None if out_of_resources else 1 if status == _CLASS_NOT_SUPPORTED else USUAL_TRIES
        raise Refusal(f"{self.name} answered {status:04X}: {meaning}.", tries)
