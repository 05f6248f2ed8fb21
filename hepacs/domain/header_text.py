"""Free text from a DICOM header, read without importing pydicom."""

from collections.abc import MutableSequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydicom import Dataset


def header_text(dataset: "Dataset", keyword: str) -> str:
    """An element's text, in the dataset's own character set. Empty if it is absent or damaged."""
    try:
        value = dataset.get(keyword) or ""
    except Exception:  # noqa: BLE001  pydicom converts late, and has no one class for damaged elements
        return ""
    # pydicom splits text at a backslash, which some hospitals have in their IDs.
    parts = value if isinstance(value, MutableSequence) else [value]
    return "\\".join(map(str, parts)).strip(" \0").strip()
