"""The DICOM objects that hold no measurement: a typeset page as a PDF or a picture, and a rejection note."""

from collections.abc import Sequence
from pathlib import Path

import highdicom
from pydicom.dataset import Dataset
from pydicom.sr.codedict import codes as standard

from hepacs.domain import codes
from hepacs.domain.errors import InputError
from hepacs.domain.identity import is_own_output
from hepacs.domain.result import Result
from hepacs.report.document import Document
from hepacs_workers.writers import header
from hepacs_workers.writers.structured_reports import concept, device_observer
from hepacs_workers.writers.typesetting import rendered


def encapsulated_pdf(pdf: bytes, document: Document, result: Result, source: Dataset) -> Dataset:
    """highdicom has no class for it, but its base class gives the common modules."""
    kind = header.REPORT
    output = highdicom.SOPClass(
        header.study_uid(source),
        sop_class_uid=kind.sop_class,
        modality=kind.modality,
        **header.new_series(kind, result),
    )
    output.ConversionType, output.BurnedInAnnotation, output.AcquisitionDateTime = "WSD", "YES", ""
    output.DocumentTitle = f"{codes.REPORT.meaning}. {document.disclaimer}"
    output.ConceptNameCodeSequence = [highdicom.sr.CodedConcept.from_code(concept(codes.REPORT))]
    output.VerificationFlag, output.MIMETypeOfEncapsulatedDocument = "UNVERIFIED", "application/pdf"
    output.EncapsulatedDocument, output.EncapsulatedDocumentLength = pdf, len(pdf)
    return output


def secondary_capture(
    kind: header.OutputKind, pdf: bytes, document: Document, result: Result, source: Dataset
) -> Dataset:
    picture, series = rendered(pdf), header.new_series(kind, result)
    output = highdicom.sc.SCImage(
        picture, "RGB", 8, "PATIENT", header.study_uid(source), patient_orientation=("L", "F"), **series
    )
    # highdicom asks for an orientation, which a page does not have.
    output.PatientOrientation = []
    output.ImageType, output.BodyPartExamined = ["DERIVED", "SECONDARY"], "LIVER"
    output.ConversionType, output.BurnedInAnnotation = "WSD", "YES"
    output.ImageComments = header.plain(f"{document.opening[:2000]} {document.disclaimer}")
    return output


def write_rejection_note(headers: Sequence[Dataset], target: Path, *, replaced: bool = False) -> Path:
    """A Key Object Selection that tells an archive to hide these objects, as in IHE's IOCM profile.

    They are unsafe, or only `replaced` by a newer version.
    Raises InputError unless they are hepacs's own, and of one study.
    """
    if len({each.get("StudyInstanceUID") for each in headers}) != 1:
        raise InputError("a rejection note retracts one or more objects, all of one study")
    # An archive may delete what a note names, so a scanner's image must never get into one.
    if not all(map(is_own_output, headers)):
        raise InputError("only objects that hepacs wrote can be retracted")
    title = (
        standard.DCM.RejectedForQualityReasons if replaced else standard.DCM.RejectedForPatientSafetyReasons
    )
    content = highdicom.ko.KeyObjectSelection(title, headers, observer_device_context=device_observer())
    evidence = [header.reference_to(each) for each in headers]
    note = highdicom.ko.KeyObjectSelectionDocument(
        evidence, content, **header.new_series(header.REJECTION, None)
    )
    for item in note.ContentSequence[-len(headers) :]:
        del item.ConceptNameCodeSequence  # TID 2010 forbids a purpose of reference
    header.save(note, headers[0], target)
    return target
