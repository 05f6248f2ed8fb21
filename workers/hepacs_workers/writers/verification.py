"""Copies of a result's files that a named person has signed. They need neither the images nor the mask."""

import datetime as dt
import json
from pathlib import Path

import pydicom
from pydicom.dataset import Dataset
from pydicom.errors import InvalidDicomError
from pydicom.uid import generate_uid

from hepacs.domain import identity
from hepacs.domain.errors import InputError
from hepacs.domain.header_text import header_text
from hepacs.domain.result import DISCLAIMER
from hepacs.report import narrative
from hepacs.store import file_names
from hepacs_workers.writers import header
from hepacs_workers.writers.header import unchecked
from hepacs_workers.writers.typesetting import rendered, typeset

_LONGEST_NAME = 64


def write_verified_copies(folder: Path, *, person: str, organization: str, at: dt.datetime) -> list[Path]:
    """Write each report in `folder` again, signed, under `file_names.verified`, and give the new files.

    Each DICOM copy is a new series with the same findings. `person` is a name as typed, or in DICOM's form
    `Family^Given`. With no `organization`, the images' institution stands in. A folder of release 0.2.0 or
    earlier has no page to set again, so its PDF gets no copy. Raises InputError for a name that DICOM cannot
    hold, or a file that cannot be read.
    """
    person = _plain(person, "person's name")
    signature, page = narrative.signature(person, at), folder / file_names.PAGE
    kinds = [header.SEG, header.MEASUREMENTS, header.DECISION]
    kinds += [header.REPORT, header.SUMMARY] if page.exists() else []
    kinds += [header.ANATOMY] if (folder / header.ANATOMY.file_name).exists() else []
    copies = {kind: _read(folder / kind.file_name) for kind in kinds}
    institution = header_text(copies[header.DECISION], "InstitutionName")[: _LONGEST_NAME - 1]
    observer = {
        "VerifyingObserverName": person if "^" in person else f"{person}^",
        "VerifyingObserverIdentificationCodeSequence": [],
        "VerifyingOrganization": _plain(organization or institution or "Not stated", "organization"),
        "VerificationDateTime": f"{at:%Y%m%d%H%M%S%z}",
    }
    old_uids = (uid for copy in copies.values() for uid in (copy.SOPInstanceUID, copy.SeriesInstanceUID))
    new_uids = {uid: identity.new_uid() for uid in old_uids}
    for kind, copy in copies.items():
        if kind.modality == "SR":
            _verify_report(copy, unchecked(observer), signature, new_uids, retrack=kind is header.DECISION)
        _reissue(copy, signature, at, new_uids)
    written = []
    if page.exists():
        signed = {"signature": signature, "disclaimer": narrative.VERIFIED_DISCLAIMER}
        pdf = typeset(json.loads(page.read_bytes()) | signed)
        report, pixels = copies[header.REPORT], rendered(pdf)
        report.EncapsulatedDocument, report.EncapsulatedDocumentLength = pdf, len(pdf)
        report.VerificationFlag = "VERIFIED"
        copies[header.SUMMARY].set_pixel_data(pixels, "RGB", 8, generate_instance_uid=False)
        written.append(folder / file_names.verified(file_names.PDF))
        written[-1].write_bytes(pdf)
    for kind, copy in copies.items():
        written.append(folder / file_names.verified(kind.file_name))
        copy.save_as(written[-1], enforce_file_format=True)
    return written


def _reissue(copy: Dataset, signature: str, at: dt.datetime, new_uids: dict[str, str]) -> None:
    copy.SOPInstanceUID = new_uids[copy.SOPInstanceUID]
    copy.SeriesInstanceUID = new_uids[copy.SeriesInstanceUID]
    copy.SeriesDate = copy.ContentDate = copy.InstanceCreationDate = f"{at:%Y%m%d}"
    copy.SeriesTime = copy.ContentTime = copy.InstanceCreationTime = f"{at:%H%M%S}"
    for keyword in {"SeriesDescription", "ContentDescription"} & set(copy.dir()):
        copy[keyword].value = copy[keyword].value.replace(header.UNVERIFIED, "verified")
    for keyword in {"ImageComments", "DocumentTitle"} & set(copy.dir()):
        text = copy[keyword].value.removesuffix(DISCLAIMER)
        copy[keyword].value = f"{text}{signature} {narrative.VERIFIED_DISCLAIMER}"


def _verify_report(
    report: Dataset, observer: Dataset, signature: str, new_uids: dict[str, str], *, retrack: bool
) -> None:
    """`retrack` gives new tracking UIDs, or OHIF would draw the unsigned text beside the signed."""
    texts = {
        DISCLAIMER: f"{signature} {narrative.VERIFIED_DISCLAIMER}",
        narrative.UNVERIFIED_IN_BRIEF: signature,
    }
    instance = {
        "ReferencedSOPClassUID": report.SOPClassUID,
        "ReferencedSOPInstanceUID": report.SOPInstanceUID,
    }
    series = {"SeriesInstanceUID": report.SeriesInstanceUID, "ReferencedSOPSequence": [unchecked(instance)]}
    study = {"StudyInstanceUID": report.StudyInstanceUID, "ReferencedSeriesSequence": [unchecked(series)]}
    for part in (*report.ContentSequence, *report.CurrentRequestedProcedureEvidenceSequence):
        for element in part.iterall():
            if element.keyword == "TextValue":
                element.value = texts.get(element.value, element.value)
            elif element.keyword == "UID" and retrack and element.value != identity.DEVICE_UID:
                element.value = generate_uid(None)
            elif element.VR == "UI" and element.value in new_uids:
                element.value = new_uids[element.value]  # the signed report names the signed Segmentation
    report.VerificationFlag, report.PreliminaryFlag = "VERIFIED", "FINAL"
    report.VerifyingObserverSequence = [observer]
    report.PredecessorDocumentsSequence = [unchecked(study), *report.get("PredecessorDocumentsSequence", [])]


def _plain(text: str, what: str) -> str:
    text = " ".join(text.split())
    if not 0 < len(text) < _LONGEST_NAME or not text.isprintable() or "\\" in text:
        raise InputError(
            f"the {what} must have 1 to {_LONGEST_NAME - 1} printable characters, and no backslash"
        )
    return text


def _read(path: Path) -> Dataset:
    try:
        output = pydicom.dcmread(path)
    except (OSError, InvalidDicomError) as error:
        raise InputError(f"{path.name} cannot be read, so this version cannot be signed") from error
    if not identity.is_own_output(output):
        raise InputError(f"{path.name} is not as hepacs wrote it, so this version cannot be signed")
    return output
