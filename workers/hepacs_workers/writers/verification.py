"""A copy of decision.dcm that a named person has verified."""

import datetime as dt
from pathlib import Path

import pydicom
from pydicom.dataset import Dataset
from pydicom.errors import InvalidDicomError
from pydicom.uid import generate_uid

from hepacs.domain import identity
from hepacs.domain.errors import InputError
from hepacs.domain.result import DISCLAIMER
from hepacs.report.narrative import UNVERIFIED_IN_BRIEF
from hepacs_workers.writers.header import UNVERIFIED, unchecked

_LONGEST_NAME = 64


def write_verified_copy(
    decision: Path, target: Path, *, person: str, organization: str, verified_at: dt.datetime | None = None
) -> Path:
    """A new report in a new series, with the same findings, that names the first as its predecessor.

    `person` is a name as typed, or in DICOM's form `Family^Given`.
    """
    person, organization = _plain(person, "person's name"), _plain(organization, "organization")
    verified_at = verified_at or dt.datetime.now().astimezone()
    report = _read_unverified(decision)
    observer = {
        "VerifyingObserverName": person if "^" in person else f"{person}^",
        "VerifyingObserverIdentificationCodeSequence": [],
        "VerifyingOrganization": organization,
        "VerificationDateTime": f"{verified_at:%Y%m%d%H%M%S%z}",
    }
    instance = {
        "ReferencedSOPClassUID": report.SOPClassUID,
        "ReferencedSOPInstanceUID": report.SOPInstanceUID,
    }
    series = {"SeriesInstanceUID": report.SeriesInstanceUID, "ReferencedSOPSequence": [unchecked(instance)]}
    study = {"StudyInstanceUID": report.StudyInstanceUID, "ReferencedSeriesSequence": [unchecked(series)]}
    changes = {
        "SOPInstanceUID": identity.new_uid(),
        "SeriesInstanceUID": identity.new_uid(),
        **dict.fromkeys(("SeriesDate", "ContentDate", "InstanceCreationDate"), f"{verified_at:%Y%m%d}"),
        **dict.fromkeys(("SeriesTime", "ContentTime", "InstanceCreationTime"), f"{verified_at:%H%M%S}"),
        "SeriesDescription": report.SeriesDescription.replace(UNVERIFIED, "verified"),
        "VerificationFlag": "VERIFIED",
        "PreliminaryFlag": "FINAL",
        "VerifyingObserverSequence": [unchecked(observer)],
        "PredecessorDocumentsSequence": [unchecked(study)],
    }
    report.update(unchecked(changes))
    verified = f"Machine output verified by {person.replace('^', ' ').strip()}"
    for element in report.iterall():
        if element.keyword == "TextValue" and element.value in (DISCLAIMER, UNVERIFIED_IN_BRIEF):
            element.value = element.value.replace("Unverified machine output", verified)
        elif element.keyword == "UID" and element.value != identity.DEVICE_UID:
            # The tracking UID: under the old one, OHIF would draw the unverified text beside this.
            element.value = generate_uid(None)
    report.save_as(target, enforce_file_format=True)
    return target


def _plain(text: str, what: str) -> str:
    text = " ".join(text.split())
    if not 0 < len(text) < _LONGEST_NAME or not text.isprintable() or "\\" in text:
        raise InputError(
            f"the {what} must have 1 to {_LONGEST_NAME - 1} printable characters, and no backslash"
        )
    return text


def _read_unverified(path: Path) -> Dataset:
    try:
        report = pydicom.dcmread(path)
    except (OSError, InvalidDicomError) as error:
        raise InputError(f"{path.name} cannot be read as a DICOM report") from error
    if report.get("VerificationFlag") != "UNVERIFIED" or not identity.is_own_output(report):
        raise InputError(f"{path.name} is not an unverified report from hepacs")
    return report
