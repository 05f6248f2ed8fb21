"""What every DICOM output has in common: the source's patient and study, and a series of its own.

highdicom refuses headers that are sparse or break the standard, and quotes names in its warnings. So it
builds each object from headers that name nobody, and `save` puts the patient in.
"""

import datetime as dt
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydicom import config, uid
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset

from hepacs.domain import identity
from hepacs.domain.errors import InputError
from hepacs.domain.header_text import header_text
from hepacs.domain.result import Result
from hepacs.imaging.dicom.elements import items, string
from hepacs.imaging.dicom.instances import sop_class
from hepacs.store.file_names import dicom_file

FIRST_SERIES_NUMBER = 9000
UNVERIFIED = "unverified"

# A PACS files an object by these, so they are copied as they came, even where they break the standard.
_IDENTIFYING = ("PatientName", "PatientID", "AccessionNumber", "StudyID", "ReferringPhysicianName")
_DESCRIBING = ("StudyDescription", "InstitutionName")
_ISSUERS = ("IssuerOfPatientIDQualifiersSequence", "IssuerOfAccessionNumberSequence")
_ISSUER_PARTS = ("LocalNamespaceEntityID", "UniversalEntityID", "UniversalEntityIDType")
_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d(([0-5]\d|60)(\.\d{1,6})?)?)?")
_SEXES = {"M": "M", "MALE": "M", "F": "F", "FEMALE": "F", "O": "O", "OTHER": "O"}
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class OutputKind(NamedTuple):
    """A kind of DICOM object that hepacs writes."""

    name: str
    sop_class: uid.UID
    modality: str
    title: str
    """Its word in the series description."""

    @property
    def file_name(self) -> str:
        return dicom_file(self.name)


SEG = OutputKind("seg", uid.SegmentationStorage, "SEG", "segmentation")
MEASUREMENTS = OutputKind("measurements", uid.ComprehensiveSRStorage, "SR", "measurements")
DECISION = OutputKind("decision", uid.ComprehensiveSRStorage, "SR", "decision")
REPORT = OutputKind("report", uid.EncapsulatedPDFStorage, "DOC", "report")
SUMMARY = OutputKind("summary", uid.SecondaryCaptureImageStorage, "OT", "summary")
NOTICE = OutputKind("notice", uid.SecondaryCaptureImageStorage, "OT", "notice")
REJECTION = OutputKind("rejection", uid.KeyObjectSelectionDocumentStorage, "KO", "rejection note")
ANATOMY = OutputKind("anatomy", uid.SegmentationStorage, "SEG", "anatomy")
KINDS = (SEG, MEASUREMENTS, DECISION, REPORT, SUMMARY, NOTICE, REJECTION, ANATOMY)


def new_series(kind: OutputKind, result: Result | None) -> dict[str, Any]:
    """The arguments that all of highdicom's objects take. A rejection note belongs to no `result`."""
    made_at = result.created_at if result else dt.datetime.now().astimezone()
    made = f"v{result.version} {made_at:%Y-%m-%d}, {UNVERIFIED}, research use" if result else made_at.date()
    if result and result.is_draft:  # It has the number that its report will have.
        made = f"DRAFT {made_at:%Y-%m-%d %H:%M}, needs review"
    return {
        "series_instance_uid": identity.new_uid(),
        "series_number": FIRST_SERIES_NUMBER + KINDS.index(kind) + 1 + 10 * (result.version if result else 0),
        "series_description": f"hepacs {kind.title} {made}",
        "sop_instance_uid": identity.new_uid(),
        "instance_number": 1,
        "manufacturer": identity.MANUFACTURER,
        "manufacturer_model_name": identity.MODEL_NAME,
        "device_serial_number": "1",
        "software_versions": identity.software_version(),
        "specific_character_set": "ISO_IR 192",
        "transfer_syntax_uid": uid.ExplicitVRLittleEndian,
        **dict.fromkeys(("series_date", "content_date"), f"{made_at:%Y%m%d}"),
        **dict.fromkeys(("series_time", "content_time"), f"{made_at:%H%M%S}"),
    }


def reference_to(header: Dataset) -> Dataset:
    """What highdicom needs to refer to an instance: its UIDs, and an empty patient and study."""
    blank = dict.fromkeys([*_IDENTIFYING, "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime"], "")
    uids = {name: string(header, name) for name in ("SeriesInstanceUID", "SOPInstanceUID")}
    return unchecked(blank | uids | {"StudyInstanceUID": study_uid(header), "SOPClassUID": sop_class(header)})


def study_uid(source: Dataset) -> str:
    if not (study := string(source, "StudyInstanceUID")):
        raise InputError("the image has no Study Instance UID, so a report has no study to go into")
    return study


def save(output: Dataset, source: Dataset, path: Path) -> Dataset:
    """Write an object under the patient and study of the image `source`, and give it back."""
    time = string(source, "StudyTime").replace(":", "")
    values: dict[str, Any] = {
        "StudyTime": time if _TIME.fullmatch(time) else "",
        "PatientSex": sex_of(source),
    }
    for keyword in ("StudyDate", "PatientBirthDate"):
        date = date_of(source, keyword)
        values[keyword] = date.isoformat().replace("-", "") if date else ""
    values |= {keyword: header_text(source, keyword) for keyword in _IDENTIFYING}
    optional: dict[str, Any] = {keyword: long_string(header_text(source, keyword)) for keyword in _DESCRIBING}
    optional["IssuerOfPatientID"] = header_text(source, "IssuerOfPatientID")
    for keyword in _ISSUERS:
        for issuer in items(source, keyword):
            if parts := {part: text for part in _ISSUER_PARTS if (text := header_text(issuer, part))}:
                optional[keyword] = [unchecked(parts)]
    output.update(unchecked(values | {keyword: value for keyword, value in optional.items() if value}))
    output.save_as(path, enforce_file_format=True)
    return output


def unchecked(values: Mapping[str, Any]) -> Dataset:
    """Values from a scanner, which pydicom would quote in a warning if they break the standard."""
    dataset = Dataset()
    for keyword, value in values.items():
        dataset.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=config.IGNORE))
    return dataset


def plain(text: str) -> str:
    """Without control characters, which DICOM forbids in text and no font can print."""
    return _NOT_TEXT.sub(" ", text)


def long_string(text: str) -> str:
    """As one value of the VR LO, in which a backslash would start another."""
    return plain(text).replace("\\", "/")[:64]


def date_of(source: Dataset, keyword: str) -> dt.date | None:
    """Also from the older spellings, with dots or dashes."""
    try:
        return dt.date.fromisoformat(re.sub(r"[./]", "-", string(source, keyword)))
    except ValueError:
        return None


def sex_of(source: Dataset) -> str:
    return _SEXES.get(string(source, "PatientSex").upper(), "")
