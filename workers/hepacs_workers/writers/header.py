"""What every output has in common: the source's patient and study, and a series of its own."""

import datetime as dt
import re
from collections.abc import Sequence
from typing import Any

from pydicom.dataset import Dataset

from hepacs.domain import identity
from hepacs.domain.errors import InputError
from hepacs.domain.header_text import header_text
from hepacs.domain.result import Result
from hepacs.imaging.dicom.elements import items, string
from hepacs.imaging.dicom.encoding import Elements, Item, item
from hepacs.imaging.dicom.instances import sop_class
from hepacs.imaging.dicom.splitting import grouped
from hepacs_workers.writers.kinds import KINDS, Kind

FIRST_SERIES_NUMBER = 9000
UNVERIFIED = "unverified"

# A PACS files an object by these, so they are copied as they came, even where they break the standard.
_IDENTIFYING = ("PatientName", "PatientID", "AccessionNumber", "StudyID", "ReferringPhysicianName")
_DESCRIBING = ("StudyDescription", "InstitutionName")
_ISSUERS = ("IssuerOfPatientIDQualifiersSequence", "IssuerOfAccessionNumberSequence")
_ISSUER_PARTS = ("LocalNamespaceEntityID", "UniversalEntityID", "UniversalEntityIDType")
_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d(([0-5]\d|60)(\.\d{1,6})?)?)?")
_SEXES = {"M": "M", "MALE": "M", "F": "F", "FEMALE": "F", "O": "O", "OTHER": "O"}


def new_output(kind: Kind, source: Dataset, result: Result) -> Elements:
    """The start of one of a result's objects, in the study of the image `source`."""
    elements = new_object(kind, source, result.created_at)
    made = f"v{result.version} {result.created_at:%Y-%m-%d}"
    return elements | {
        "SeriesNumber": elements["SeriesNumber"] + 10 * result.version,
        "SeriesDescription": f"hepacs {kind.title} {made}, {UNVERIFIED}, research use",
    }


def new_object(kind: Kind, source: Dataset, made_at: dt.datetime) -> Elements:
    return {
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": kind.sop_class,
        "Modality": kind.modality,
        "SeriesNumber": FIRST_SERIES_NUMBER + KINDS.index(kind) + 1,
        "SeriesDescription": f"hepacs {kind.title} {made_at:%Y-%m-%d}",
        "InstanceNumber": 1,
        "Manufacturer": identity.MANUFACTURER,
        "ManufacturerModelName": identity.MODEL_NAME,
        "DeviceSerialNumber": "1",
        "SoftwareVersions": identity.software_version(),
        **_patient_and_study(source),
        **new_series(made_at),
    }


def new_series(made_at: dt.datetime) -> Elements:
    """What makes an object a new instance in a new series."""
    return {
        "SOPInstanceUID": identity.new_uid(),
        "SeriesInstanceUID": identity.new_uid(),
        **dict.fromkeys(("SeriesDate", "ContentDate", "InstanceCreationDate"), f"{made_at:%Y%m%d}"),
        **dict.fromkeys(("SeriesTime", "ContentTime", "InstanceCreationTime"), f"{made_at:%H%M%S}"),
    }


def reference(header: Dataset, **further: Any) -> Item:
    return item(
        ReferencedSOPClassUID=sop_class(header),
        ReferencedSOPInstanceUID=string(header, "SOPInstanceUID"),
        **further,
    )


def study_references(headers: Sequence[Dataset]) -> Item:
    """Instances of one study, series by series, as a structured report lists its evidence."""
    series = [
        item(SeriesInstanceUID=uid, ReferencedSOPSequence=[reference(header) for header in members])
        for uid, members in grouped(headers, lambda header: string(header, "SeriesInstanceUID")).items()
    ]
    return item(StudyInstanceUID=string(headers[0], "StudyInstanceUID"), ReferencedSeriesSequence=series)


def date_of(source: Dataset, keyword: str) -> dt.date | None:
    """Also from the older spellings, with dots or dashes."""
    try:
        return dt.date.fromisoformat(re.sub(r"[./]", "-", string(source, keyword)))
    except ValueError:
        return None


def sex_of(source: Dataset) -> str:
    return _SEXES.get(string(source, "PatientSex").upper(), "")


def _patient_and_study(source: Dataset) -> Elements:
    study = string(source, "StudyInstanceUID")
    if not study:
        raise InputError("the image has no Study Instance UID, so a report has no study to go into")
    time = string(source, "StudyTime").replace(":", "")
    values: Elements = {
        "StudyInstanceUID": study,
        "StudyTime": time if _TIME.fullmatch(time) else "",
        "PatientSex": sex_of(source),
    }
    for keyword in ("StudyDate", "PatientBirthDate"):
        date = date_of(source, keyword)
        values[keyword] = date.isoformat().replace("-", "") if date else ""
    values |= {keyword: _as_it_came(source, keyword) for keyword in _IDENTIFYING}
    values |= {keyword: header_text(source, keyword) or None for keyword in _DESCRIBING}
    values["IssuerOfPatientID"] = _as_it_came(source, "IssuerOfPatientID") or None
    for keyword in _ISSUERS:
        for issuer in items(source, keyword):
            if parts := {part: text for part in _ISSUER_PARTS if (text := _as_it_came(issuer, part))}:
                values[keyword] = [item(**parts)]
    return values


def _as_it_came(source: Dataset, keyword: str) -> bytes:
    return header_text(source, keyword).encode(errors="replace")
