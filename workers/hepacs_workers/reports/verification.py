"""A copy of decision.dcm that a named person has verified."""

import datetime as dt
from pathlib import Path

import pydicom
from pydicom.dataset import Dataset
from pydicom.errors import InvalidDicomError
from pydicom.uid import generate_uid

from hepacs import identity
from hepacs.errors import InputError
from hepacs.result import DISCLAIMER
from hepacs.wording import UNVERIFIED_IN_BRIEF
from hepacs_workers.reports.header import UNVERIFIED, item, save, start_series, study_references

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
    report.PredecessorDocumentsSequence = study_references([report])
    start_series(report, verified_at)
    report.SeriesDescription = report.SeriesDescription.replace(UNVERIFIED, "verified")
    report.VerificationFlag = "VERIFIED"
    report.PreliminaryFlag = "FINAL"
    report.VerifyingObserverSequence = [
        item(
            VerifyingObserverName=person if "^" in person else f"{person}^",
            VerifyingObserverIdentificationCodeSequence=[],
            VerifyingOrganization=organization,
            VerificationDateTime=f"{verified_at:%Y%m%d%H%M%S%z}",
        )
    ]
    verified = f"Machine output verified by {person.replace('^', ' ').strip()}"
    for element in report.iterall():
        if element.keyword == "TextValue" and element.value in (DISCLAIMER, UNVERIFIED_IN_BRIEF):
            element.value = element.value.replace("Unverified machine output", verified)
        elif element.keyword == "UID" and element.value != identity.DEVICE_UID:
            # The tracking UID: under the old one, OHIF would draw the unverified text beside this.
            element.value = generate_uid(None)
    return save(report, target)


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
