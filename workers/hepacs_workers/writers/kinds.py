"""The kinds of DICOM object that hepacs writes."""

from typing import NamedTuple

from pydicom import uid

from hepacs.store.file_names import dicom_file


class Kind(NamedTuple):
    name: str
    sop_class: uid.UID
    modality: str
    title: str
    """Its word in the series description."""

    @property
    def file_name(self) -> str:
        return dicom_file(self.name)


SEG = Kind("seg", uid.SegmentationStorage, "SEG", "segmentation")
MEASUREMENTS = Kind("measurements", uid.ComprehensiveSRStorage, "SR", "measurements")
DECISION = Kind("decision", uid.ComprehensiveSRStorage, "SR", "decision")
REPORT = Kind("report", uid.EncapsulatedPDFStorage, "DOC", "report")
SUMMARY = Kind("summary", uid.SecondaryCaptureImageStorage, "OT", "summary")
NOTICE = Kind("notice", uid.SecondaryCaptureImageStorage, "OT", "notice")
REJECTION = Kind("rejection", uid.KeyObjectSelectionDocumentStorage, "KO", "rejection note")

KINDS = (SEG, MEASUREMENTS, DECISION, REPORT, SUMMARY, NOTICE, REJECTION)
