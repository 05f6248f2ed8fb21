"""Writing DICOM elements straight to Explicit VR Little Endian, with text in UTF-8.

A result's files hold thousands of small elements. Building and writing each as a pydicom object takes twenty
times as long, and pydicom's warnings quote the values, which may name the patient.
"""

import struct
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from pydicom.datadict import dictionary_VR
from pydicom.tag import Tag
from pydicom.uid import ExplicitVRLittleEndian
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from hepacs import identity
from hepacs.codes import Code
from hepacs_workers.dicom.elements import BINARY_FORMATS

Elements = dict[str, Any]
"""Values by keyword. Several values, or a sequence's items, are a list. None leaves the element out."""
Item = bytes
"""Encoded elements: a dataset, or one item of a sequence."""


def item(**elements: Any) -> Item:
    given = [(*_definition(keyword), value) for keyword, value in elements.items() if value is not None]
    return b"".join(_element(*element) for element in sorted(given))


@lru_cache(maxsize=1024)
def coded(code: Code) -> Item:
    keyword = "LongCodeValue" if len(code.value) > 16 else "CodeValue"
    meaning = code.meaning.replace("\\", "/")[:64]
    return item(**{keyword: code.value}, CodingSchemeDesignator=code.scheme, CodeMeaning=meaning)


def save(elements: Elements, path: Path, pixels: Sequence[bytes] = ()) -> Path:
    """Write a Part 10 file. `pixels` is the value of Pixel Data, in pieces of an even length in all."""
    meta = item(
        FileMetaInformationVersion=b"\0\1",
        MediaStorageSOPClassUID=elements["SOPClassUID"],
        MediaStorageSOPInstanceUID=elements["SOPInstanceUID"],
        TransferSyntaxUID=ExplicitVRLittleEndian,
        ImplementationClassUID=identity.IMPLEMENTATION_CLASS_UID,
        ImplementationVersionName=f"HEPACS {elements['SoftwareVersions']}"[:16],
    )
    with path.open("wb") as file:
        file.write(bytes(128) + b"DICM" + item(FileMetaInformationGroupLength=len(meta)) + meta)
        file.write(item(**elements))
        if pixels:
            file.writelines([_opening(Tag("PixelData"), "OB", sum(map(len, pixels))), *pixels])
    return path


@cache
def _definition(keyword: str) -> tuple[int, str]:
    return int(Tag(keyword)), dictionary_VR(keyword)


def _element(tag: int, vr: str, value: Any) -> bytes:
    values = value if isinstance(value, list) else [value]
    if vr == "SQ":
        data = b"".join(struct.pack("<HHI", 0xFFFE, 0xE000, len(each)) + each for each in values)
    elif vr in BINARY_FORMATS:
        data = struct.pack(f"<{len(values)}{BINARY_FORMATS[vr]}", *values)
    elif vr == "AT":
        data = struct.pack("<HH", *divmod(Tag(value), 0x10000))
    elif vr == "OB":
        data = value
    else:
        data = "\\".join(map(str, values)).encode(errors="replace")
    if len(data) % 2:
        data += b"\0" if vr in ("UI", "OB") else b" "
    return _opening(tag, vr, len(data)) + data


def _opening(tag: int, vr: str, length: int) -> bytes:
    if length > 0xFFFF and vr not in EXPLICIT_VR_LENGTH_32:
        vr = "UN"  # PS3.5 6.2.2: the one way to carry a value that is too long for its own VR
    layout = "<HH2sxxI" if vr in EXPLICIT_VR_LENGTH_32 else "<HH2sH"
    return struct.pack(layout, tag >> 16, tag & 0xFFFF, vr.encode(), length)
