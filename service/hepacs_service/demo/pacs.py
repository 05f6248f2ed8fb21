"""A stand-in PACS: it sends files, and keeps what comes back."""

from collections.abc import Callable, Sequence

import pydicom
from pydicom.uid import UID
from pynetdicom import AllStoragePresentationContexts, build_context, evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from hepacs.domain.errors import HepacsError
from hepacs.imaging.dicom.instances import DicomInstance, sop_class, transfer_syntax
from hepacs_service.demo.ports import HOST
from hepacs_service.dicom.application_entity import application_entity, tune_connection

AE_TITLE = "PACS"


class StandInPacs:
    def __init__(self, port: int = 0, received: dict[str, bytes] | None = None) -> None:
        self.received = {} if received is None else received
        """Each object as a file's content, by its instance UID."""
        self._entity = application_entity(AE_TITLE)
        self._entity.supported_contexts = [*AllStoragePresentationContexts, build_context(Verification)]
        handlers: list = [(evt.EVT_CONN_OPEN, tune_connection), (evt.EVT_C_STORE, self._keep)]
        server = self._entity.start_server((HOST, port), block=False, evt_handlers=handlers)
        assert server
        self.port: int = server.server_address[1]

    def _keep(self, event: evt.Event) -> int:
        self.received[str(event.file_meta.MediaStorageSOPInstanceUID)] = event.encoded_dataset()
        return 0x0000

    def send(
        self, instances: Sequence[DicomInstance], port: int, sent: Callable[[], object] = lambda: None
    ) -> list[str]:
        """Store the files on one association. Gives a sentence for each that was not taken."""
        kinds = {(sop_class(each.header), transfer_syntax(each.header)) for each in instances}
        association = self._entity.associate(
            HOST,
            port,
            [build_context(*kind) for kind in kinds],
            ae_title="HEPACS",
            evt_handlers=[(evt.EVT_CONN_OPEN, tune_connection)],
        )
        if not association.is_established:
            raise HepacsError("hepacs took no association: none of the files is of a kind that it stores.")
        refused = []
        for instance in instances:
            dataset = pydicom.dcmread(instance.path, force=True)
            dataset.file_meta.TransferSyntaxUID = UID(transfer_syntax(instance.header))
            try:
                answer = association.send_c_store(dataset)
                if answer.get("Status") != 0x0000:
                    refused.append(f"{instance.path.name}: {answer.get('ErrorComment', 'no answer')}")
            except (ValueError, AttributeError, RuntimeError) as error:
                refused.append(f"{instance.path.name}: {error}")
            sent()
        association.release()
        return refused

    def close(self) -> None:
        self._entity.shutdown()
