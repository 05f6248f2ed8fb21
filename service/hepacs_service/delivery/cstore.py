"""Delivery by C-STORE."""

from collections.abc import Iterator
from pathlib import Path

import pydicom
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from hepacs.settings import Peer, Settings
from hepacs_service.delivery.parcel import Parcel, Receipt, Unreachable
from hepacs_service.wire import application_entity, tune_connection

_ALREADY_THERE = 0x0111
_ATTEMPTS_AFTER_FAILURE = 8
"""Some archives answer "cannot understand" when they are merely full or restarting."""


class CStore:
    def __init__(self, settings: Settings, peer: Peer) -> None:
        self.name, self._peer = peer.ae_title, peer
        self._entity = application_entity(settings.listener.ae_title)

    def send(self, parcel: Parcel) -> Iterator[Receipt]:
        datasets = {file: pydicom.dcmread(file) for file in parcel.files}
        classes = {dataset.SOPClassUID for dataset in datasets.values()} | {Verification}
        association = self._entity.associate(
            self._peer.host,
            self._peer.port,
            [build_context(each, [ExplicitVRLittleEndian, ImplicitVRLittleEndian]) for each in classes],
            ae_title=self._peer.ae_title,
            evt_handlers=[(evt.EVT_CONN_OPEN, tune_connection)],
        )
        if association.is_rejected:
            reason = association.acceptor.primitive.reason_str  # type: ignore[union-attr]
            raise Unreachable(f"{self.name} rejected the association: {reason}.")
        if not (association.is_established or association.rejected_contexts):
            raise Unreachable(f"{self.name} does not answer at {self._peer.host}:{self._peer.port}.")
        try:
            for file, dataset in datasets.items():
                yield self._store(association, file, dataset)
        finally:
            association.release()

    def _store(self, association: Association, file: Path, dataset: pydicom.Dataset) -> Receipt:
        if dataset.SOPClassUID not in {context.abstract_syntax for context in association.accepted_contexts}:
            return Receipt(file, f"{self.name} does not take {dataset.SOPClassUID.name}.", max_attempts=1)
        status = association.send_c_store(dataset).get("Status") if association.is_established else None
        if status is None:
            raise Unreachable(f"{self.name} broke off the association or stopped answering.")
        if code_to_category(status) in ("Success", "Warning") or status == _ALREADY_THERE:
            return Receipt(file)
        meaning = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", "unknown status"))[1]
        out_of_resources = status >> 8 == 0xA7
        error = f"{self.name} answered {status:04X}: {meaning}."
        return Receipt(file, error, None if out_of_resources else _ATTEMPTS_AFTER_FAILURE)
