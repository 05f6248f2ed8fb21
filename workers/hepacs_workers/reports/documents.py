"""A typeset page as DICOM objects."""

from PIL import Image
from pydicom.dataset import Dataset

from hepacs import codes, wording
from hepacs.result import DISCLAIMER, Result
from hepacs_workers.reports import kinds
from hepacs_workers.reports.content import coded
from hepacs_workers.reports.header import item, new_output, plain


def encapsulated_pdf(pdf: bytes, source: Dataset, result: Result) -> Dataset:
    dataset = new_output(kinds.REPORT, source, result)
    dataset.update(
        item(
            ConversionType="WSD",
            AcquisitionDateTime="",
            BurnedInAnnotation="YES",
            DocumentTitle=f"{codes.REPORT.meaning}. {DISCLAIMER}",
            ConceptNameCodeSequence=[coded(codes.REPORT)],
            VerificationFlag="UNVERIFIED",
            MIMETypeOfEncapsulatedDocument="application/pdf",
            EncapsulatedDocument=pdf + bytes(len(pdf) % 2),
            EncapsulatedDocumentLength=len(pdf),
        )
    )
    return dataset


def secondary_capture(kind: kinds.Kind, page: Image.Image, source: Dataset, result: Result) -> Dataset:
    dataset = new_output(kind, source, result)
    dataset.update(
        item(
            ImageType=["DERIVED", "SECONDARY"],
            ConversionType="WSD",
            BodyPartExamined="LIVER",
            PatientOrientation="",
            BurnedInAnnotation="YES",
            ImageComments=f"{plain(wording.opening(result))[:2000]} {DISCLAIMER}",
            Rows=page.height,
            Columns=page.width,
            SamplesPerPixel=3,
            PhotometricInterpretation="RGB",
            PlanarConfiguration=0,
            PixelRepresentation=0,
            BitsAllocated=8,
            BitsStored=8,
            HighBit=7,
        )
    )
    dataset.add_new("PixelData", "OB", page.tobytes())
    return dataset
