"""Writing DICOM elements straight to Explicit VR Little Endian, with text in UTF-8.

A result's files hold thousands of small elements. Building and writing each as a pydicom object takes twenty
times as long, and pydicom's warnings quote the values, which may name the patient.
"""

import re
import struct
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydicom.tag import Tag
from pydicom.uid import ExplicitVRLittleEndian
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from hepacs.domain import identity
from hepacs.domain.codes import Code
from hepacs.imaging.dicom.elements import BINARY_FORMATS, definition

Elements = dict[str, Any]
"""Values by keyword. Several values, or a sequence's items, are a list. None leaves the element out.

Text is made to fit its VR, and bytes are written as they are.
"""
Item = bytes
"""Encoded elements: a dataset, or one item of a sequence."""

# PS3.5 table 6.2-1. Lengths count characters, not bytes.
_LONGEST = {"SH": 16, "LO": 64, "ST": 1024, "LT": 10240}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def plain(text: str) -> str:
    """Without control characters, which DICOM forbids in text and no font can print."""
    return _CONTROL.sub(" ", text)


def item(**elements: Any) -> Item:
    return b"".join(_opening(tag, vr, len(data)) + data for tag, vr, data in _encoded(elements))


@lru_cache(maxsize=1024)
def coded(code: Code) -> Item:
    keyword = "LongCodeValue" if len(code.value) > 16 else "CodeValue"
    return item(**{keyword: code.value}, CodingSchemeDesignator=code.scheme, CodeMeaning=code.meaning)


def command(**elements: Any) -> bytes:
    """The command set of a DIMSE message, which alone is in Implicit VR (PS3.7 6.3.1)."""
    encoded = b"".join(struct.pack("<HHI", 0, tag, len(data)) + data for tag, _, data in _encoded(elements))
    return struct.pack("<HHII", 0, 0, 4, len(encoded)) + encoded


def file_opening(sop_class: str, sop_instance: str, transfer_syntax: str, version_name: str) -> bytes:
    """The preamble and file meta information (PS3.10 7.1)."""
    meta = item(
        FileMetaInformationVersion=b"\0\1",
        MediaStorageSOPClassUID=sop_class,
        MediaStorageSOPInstanceUID=sop_instance,
        TransferSyntaxUID=transfer_syntax,
        ImplementationClassUID=identity.IMPLEMENTATION_CLASS_UID,
        ImplementationVersionName=version_name,
    )
    return bytes(128) + b"DICM" + item(FileMetaInformationGroupLength=len(meta)) + meta


def save(elements: Elements, path: Path, pixels: Sequence[bytes] = ()) -> Path:
    """Write a Part 10 file. `pixels` is the value of Pixel Data, in pieces of an even length in all."""
    uids = elements["SOPClassUID"], elements["SOPInstanceUID"]
    with path.open("wb") as file:
        file.write(file_opening(*uids, ExplicitVRLittleEndian, f"HEPACS {elements['SoftwareVersions']}"))
        file.write(item(**elements))
        if pixels:
            file.writelines([_opening(Tag("PixelData"), "OB", sum(map(len, pixels))), *pixels])
    return path


def _encoded(elements: Elements) -> list[tuple[int, str, bytes]]:
    return sorted(_element(*definition(name), value) for name, value in elements.items() if value is not None)


def _element(tag: int, vr: str, value: Any) -> tuple[int, str, bytes]:
    values = value if isinstance(value, list) else [value]
    if isinstance(value, bytes):
        data = value
    elif vr == "SQ":
        data = b"".join(struct.pack("<HHI", 0xFFFE, 0xE000, len(each)) + each for each in values)
    elif vr in BINARY_FORMATS:
        data = struct.pack(f"<{len(values)}{BINARY_FORMATS[vr]}", *values)
    elif vr == "AT":
        data = struct.pack("<HH", *divmod(Tag(value), 0x10000))
    else:
        data = "\\".join(_fitted(str(each), vr) for each in values).encode(errors="replace")
    if len(data) % 2:
        data += b"\0" if vr in ("UI", "OB") else b" "
    return int(tag), vr, data  # a plain number, since pydicom's tags are slow to compare


def _fitted(text: str, vr: str) -> str:
    """Outside the VRs for paragraphs, a backslash would start another value."""
    if vr not in ("ST", "LT", "UT"):
        text = text.replace("\\", "/")
    return plain(text)[: _LONGEST.get(vr)]


def _opening(tag: int, vr: str, length: int) -> bytes:
    if length > 0xFFFF and vr not in EXPLICIT_VR_LENGTH_32:
        vr = "UN"  # PS3.5 6.2.2: the one way to carry a value that is too long for its own VR
    layout = "<HH2sxxI" if vr in EXPLICIT_VR_LENGTH_32 else "<HH2sH"
    return struct.pack(layout, tag >> 16, tag & 0xFFFF, vr.encode(), length)
