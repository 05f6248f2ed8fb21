"""What the upload form and the process that unpacks for it tell each other."""

import datetime as dt
from pathlib import Path
from typing import NamedTuple

from pydantic import Field

from hepacs.clinical.identity import PatientIdentity
from hepacs.domain.result import Modality
from hepacs.store.search import Day
from hepacs_service.console.entries import Strict


class ScanFacts(Strict):
    name: str = Field(
        default="",
        max_length=64,
        pattern=r"^[^\x00-\x1f\\]*$",
        description="To find the scan by. Default: the patient's name in its headers.",
    )
    date: Day = Field(default_factory=dt.date.today, description="Of the scan, where its files have none.")
    modality: Modality | None = Field(default=None, description="Of a NIfTI file. Default: by its values.")
    contrast_agent: str = Field(
        default="", max_length=64, pattern=r"^[ -\[\]-~]*$", description="Where the files name none."
    )
    arterial: bool = Field(default=False, description="The images are the arterial phase. NIfTI always is.")


class Unpacked(NamedTuple):
    files: list[Path]
    patient: PatientIdentity
    date: dt.date | None
    arterial: bool
