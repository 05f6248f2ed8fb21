"""Which studies are wanted, and which ones an archive's answer really holds."""

import datetime as dt
from dataclasses import dataclass

from pydicom import Dataset

from hepacs.clinical.header import scan_date_of
from hepacs.domain.errors import InputError
from hepacs.domain.header_text import header_text
from hepacs.imaging.dicom.elements import string, strings

MODALITIES = ("CT", "MR")
RETURN_KEYS = (
    "StudyInstanceUID",
    "PatientID",
    "AccessionNumber",
    "StudyDate",
    "StudyDescription",
    "ModalitiesInStudy",
)
MOST_MATCHES = 50_000
_LONGEST_KEY = 64


@dataclass(frozen=True, repr=False)
class Match:
    study_instance_uid: str
    patient_id: str
    accession_number: str
    study_date: dt.date | None
    description: str
    modalities: tuple[str, ...]

    @classmethod
    def of(cls, answer: Dataset) -> "Match":
        return cls(
            string(answer, "StudyInstanceUID"),
            header_text(answer, "PatientID"),
            header_text(answer, "AccessionNumber"),
            scan_date_of(answer),
            header_text(answer, "StudyDescription"),
            strings(answer, "ModalitiesInStudy"),
        )


@dataclass(frozen=True, repr=False)
class Query:
    """All that is given must hold."""

    accession_number: str | None = None
    patient_id: str | None = None
    study_uid: str | None = None
    since: dt.date | None = None
    until: dt.date | None = None
    descriptions: tuple[str, ...] = ()
    """Any of these stands in the study's description, in any letter case."""

    def __post_init__(self) -> None:
        named = {
            "accession number": self.accession_number,
            "patient ID": self.patient_id,
            "study UID": self.study_uid,
        }
        for name, text in named.items():
            if text is None:
                continue
            if not (0 < len(text) <= _LONGEST_KEY and text.isprintable()):
                raise InputError(f"The {name} must have 1 to {_LONGEST_KEY} printable characters.")
            # DICOM has no way to escape these (PS3.4 C.2.2.2).
            if set(text) & set("*?\\"):
                raise InputError(f"The {name} holds *, ? or \\, which an archive would read as a pattern.")
        if not (any(named.values()) or self.since):
            raise InputError("Say what to fetch: --accession, --patient, --job or --since.")
        if self.since and self.until and self.until < self.since:
            raise InputError("--until is before --since.")

    def keys(self) -> dict[str, str]:
        since, until = (f"{day:%Y%m%d}" if day else "" for day in (self.since, self.until))
        keys = {
            "AccessionNumber": self.accession_number,
            "PatientID": self.patient_id,
            "StudyInstanceUID": self.study_uid,
            "StudyDate": (since or until) and f"{since}-{until}",
        }
        return {keyword: value for keyword, value in keys.items() if value}

    def admits(self, match: Match) -> bool:
        """An archive may ignore a key, or match it loosely, so its answers are checked."""
        day, description = match.study_date, match.description.casefold()
        return (
            # It goes back to the archive as a key, where an empty one would mean every study.
            match.study_instance_uid.replace(".", "").replace("-", "").isalnum()
            and self.accession_number in (None, match.accession_number)
            and self.patient_id in (None, match.patient_id)
            and self.study_uid in (None, match.study_instance_uid)
            and (self.since is None or (day is not None and day >= self.since))
            and (self.until is None or (day is not None and day <= self.until))
            and (not match.modalities or not set(match.modalities).isdisjoint(MODALITIES))
            and (not self.descriptions or any(word.casefold() in description for word in self.descriptions))
        )
