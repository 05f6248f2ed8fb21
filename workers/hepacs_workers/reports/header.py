"""What every output has in common: the source's patient and study, and a series of its own."""

import datetime as dt
import re
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydicom import config
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import UID, ExplicitVRLittleEndian

from hepacs import identity
from hepacs.errors import InputError
from hepacs.result import Result
from hepacs_workers.dicom.elements import prose, string
from hepacs_workers.dicom.instances import sop_class
from hepacs_workers.reports.kinds import KINDS, Kind

FIRST_SERIES_NUMBER = 9000
UNVERIFIED = "unverified"

# A PACS files an object by these, so they are copied as they came, even where they break the standard.
_IDENTIFYING = ("PatientName", "PatientID", "AccessionNumber", "StudyID", "ReferringPhysicianName")
_COPIED_IF_PRESENT = ("IssuerOfPatientID", "StudyDescription", "InstitutionName")
_ISSUERS = ("IssuerOfPatientIDQualifiersSequence", "IssuerOfAccessionNumberSequence")
_ISSUER_PARTS = ("LocalNamespaceEntityID", "UniversalEntityID", "UniversalEntityIDType")
_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d(([0-5]\d|60)(\.\d{1,6})?)?)?")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_SEXES = {"M": "M", "MALE": "M", "F": "F", "FEMALE": "F", "O": "O", "OTHER": "O"}


@cache
def software_version() -> str:
    return version("hepacs")


def item(**attributes: Any) -> Dataset:
    """A dataset with these attributes. pydicom's checks are off, since their warnings quote the value."""
    dataset = Dataset()
    for keyword, value in attributes.items():
        dataset.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=config.IGNORE))
    return dataset


def plain(text: str) -> str:
    """Without control characters, which DICOM forbids in text and no font can print."""
    return _CONTROL.sub(" ", text)


def new_output(kind: Kind, source: Dataset, result: Result) -> Dataset:
    """The start of one of a result's objects, in the study of the image `source`."""
    dataset = new_object(kind, source, result.created_at)
    dataset.SeriesNumber += 10 * result.version
    made = f"v{result.version} {result.created_at:%Y-%m-%d}"
    dataset.SeriesDescription = f"hepacs {kind.title} {made}, {UNVERIFIED}, research use"
    return dataset


def new_object(kind: Kind, source: Dataset, made_at: dt.datetime) -> Dataset:
    dataset = item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=kind.sop_class,
        Modality=kind.modality,
        SeriesNumber=FIRST_SERIES_NUMBER + KINDS.index(kind) + 1,
        SeriesDescription=f"hepacs {kind.title} {made_at:%Y-%m-%d}",
        InstanceNumber=1,
        Manufacturer=identity.MANUFACTURER,
        ManufacturerModelName=identity.MODEL_NAME,
        DeviceSerialNumber="1",
        SoftwareVersions=software_version(),
        **_patient_and_study(source),
    )
    start_series(dataset, made_at)
    return dataset


def start_series(dataset: Dataset, made_at: dt.datetime) -> None:
    """Make `dataset` a new instance in a new series."""
    dataset.SOPInstanceUID = identity.new_uid()
    dataset.SeriesInstanceUID = identity.new_uid()
    dataset.SeriesDate = dataset.ContentDate = dataset.InstanceCreationDate = f"{made_at:%Y%m%d}"
    dataset.SeriesTime = dataset.ContentTime = dataset.InstanceCreationTime = f"{made_at:%H%M%S}"


def class_and_instance(header: Dataset) -> tuple[str, str]:
    return sop_class(header), string(header, "SOPInstanceUID")


def reference(header: Dataset) -> Dataset:
    class_uid, instance_uid = class_and_instance(header)
    return item(ReferencedSOPClassUID=class_uid, ReferencedSOPInstanceUID=instance_uid)


def study_references(headers: Iterable[Dataset]) -> list[Dataset]:
    """Instances of one study, series by series, as a structured report lists its evidence."""
    study = ""
    series: dict[str, list[Dataset]] = {}
    for header in headers:
        study = study or string(header, "StudyInstanceUID")
        series.setdefault(string(header, "SeriesInstanceUID"), []).append(reference(header))
    listed = [item(SeriesInstanceUID=uid, ReferencedSOPSequence=members) for uid, members in series.items()]
    return [item(StudyInstanceUID=study, ReferencedSeriesSequence=listed)]


def save(dataset: Dataset, path: Path, tail: Iterable[bytes] = ()) -> Path:
    """Write a Part 10 file. `tail` is elements already encoded, whose tags follow all of the dataset's."""
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.file_meta.ImplementationClassUID = UID(identity.IMPLEMENTATION_CLASS_UID)
    dataset.file_meta.ImplementationVersionName = f"HEPACS {software_version()}"[:16]
    with path.open("wb") as file:
        dataset.save_as(file, enforce_file_format=True)
        file.writelines(tail)
    return path


def date_of(source: Dataset, keyword: str) -> dt.date | None:
    """Also from the older spellings, with dots or dashes."""
    try:
        return dt.date.fromisoformat(re.sub(r"[./]", "-", string(source, keyword)))
    except ValueError:
        return None


def sex_of(source: Dataset) -> str:
    return _SEXES.get(string(source, "PatientSex").upper(), "")


def _patient_and_study(source: Dataset) -> dict[str, Any]:
    study = string(source, "StudyInstanceUID")
    if not study:
        raise InputError("the image has no Study Instance UID, so a report has no study to go into")
    time = string(source, "StudyTime").replace(":", "")
    values: dict[str, Any] = {
        "StudyInstanceUID": study,
        "StudyTime": time if _TIME.fullmatch(time) else "",
        "PatientSex": sex_of(source),
    }
    for keyword in ("StudyDate", "PatientBirthDate"):
        date = date_of(source, keyword)
        values[keyword] = date.isoformat().replace("-", "") if date else ""
    values |= {keyword: prose(source, keyword) for keyword in _IDENTIFYING}
    values |= {keyword: text[:64] for keyword in _COPIED_IF_PRESENT if (text := prose(source, keyword))}
    for keyword in _ISSUERS:
        for issuer in source.get(keyword) or []:
            if parts := {part: text for part in _ISSUER_PARTS if (text := prose(issuer, part))}:
                values[keyword] = [item(**parts)]
    return values
