"""The names of the files of a job and its results."""

from pathlib import Path
from typing import get_args

from hepacs.settings import Output


def dicom_file(name: str) -> str:
    return f"{name}.dcm"


DECISION = dicom_file("decision")
VERIFIED = dicom_file("verified")
"""The decision once more, as a reader signed it."""
_VERIFIED_PREFIX = "verified-"
NOTICE = dicom_file("notice")
PDF = "report.pdf"
PAGE = ".page.json"
"""What the PDF shows, from which it is set again with a signature."""
RESULT_JSON = "result.json"
DRAFT_MASK = "draft-mask.nii.gz"
SURFACES_GLTF = "surfaces.glb"
SURFACES_STL = "surfaces-stl.zip"

RESULT_FILES = (
    *map(dicom_file, get_args(Output)),
    NOTICE,
    PDF,
    PAGE,
    DRAFT_MASK,
    SURFACES_GLTF,
    SURFACES_STL,
    RESULT_JSON,
)
"""All that an analysis may write."""

STAGES_FOLDER = "stages"
"""In a job's folder, beside those of its results: the outputs of the slow stages."""


def verified(name: str) -> str:
    """The name of a file's signed copy."""
    return VERIFIED if name == DECISION else f"{_VERIFIED_PREFIX}{name}"


def is_verified(name: str) -> bool:
    return name == VERIFIED or name.startswith(_VERIFIED_PREFIX)


def as_issued(path: Path, *, is_signed: bool) -> Path:
    """The file that people get: for a signed version its signed copy, where there is one."""
    copy = path.with_name(verified(path.name))
    return copy if is_signed and copy.exists() else path
