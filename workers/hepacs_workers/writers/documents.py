"""A typeset page as DICOM objects."""

from pathlib import Path

from pydicom.dataset import Dataset

from hepacs.domain import codes
from hepacs.domain.result import DISCLAIMER, Result
from hepacs.imaging.dicom.encoding import coded, save
from hepacs.report import narrative
from hepacs_workers.writers import kinds
from hepacs_workers.writers.header import new_output
from hepacs_workers.writers.typesetting import rendered


def write_encapsulated_pdf(pdf: bytes, source: Dataset, result: Result, folder: Path) -> None:
    document = new_output(kinds.REPORT, source, result) | {
        "ConversionType": "WSD",
        "AcquisitionDateTime": "",
        "BurnedInAnnotation": "YES",
        "DocumentTitle": f"{codes.REPORT.meaning}. {DISCLAIMER}",
        "ConceptNameCodeSequence": [coded(codes.REPORT)],
        "VerificationFlag": "UNVERIFIED",
        "MIMETypeOfEncapsulatedDocument": "application/pdf",
        "EncapsulatedDocument": pdf,
        "EncapsulatedDocumentLength": len(pdf),
    }
    save(document, folder / kinds.REPORT.file_name)


def write_secondary_capture(
    kind: kinds.Kind, pdf: bytes, source: Dataset, result: Result, folder: Path
) -> None:
    pixels = rendered(pdf)
    rows, columns, samples = pixels.shape
    image = new_output(kind, source, result) | {
        "ImageType": ["DERIVED", "SECONDARY"],
        "ConversionType": "WSD",
        "BodyPartExamined": "LIVER",
        "PatientOrientation": "",
        "BurnedInAnnotation": "YES",
        "ImageComments": f"{narrative.opening(result)[:2000]} {DISCLAIMER}",
        "Rows": rows,
        "Columns": columns,
        "SamplesPerPixel": samples,
        "PhotometricInterpretation": "RGB",
        "PlanarConfiguration": 0,
        "PixelRepresentation": 0,
        "BitsAllocated": 8,
        "BitsStored": 8,
        "HighBit": 7,
    }
    save(image, folder / kind.file_name, [pixels.tobytes(), bytes(pixels.size % 2)])
