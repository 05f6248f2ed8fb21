"""The names of the files of a job and its results."""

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
RESULT_JSON = "result.json"
DRAFT_MASK = "draft-mask.nii.gz"

RESULT_FILES = (*map(dicom_file, get_args(Output)), NOTICE, PDF, DRAFT_MASK, RESULT_JSON)
"""All that an analysis may write."""

STAGES_FOLDER = "stages"
"""In a job's folder, beside those of its results: the outputs of the slow stages."""


def verified(name: str) -> str:
    """The name of a file's signed copy."""
    return VERIFIED if name == DECISION else f"{_VERIFIED_PREFIX}{name}"
