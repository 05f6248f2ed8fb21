"""A quick reading of the usual kind of header, which leaves every sequence unparsed until it is asked for.

pydicom parses sequences of undefined length at once, and they cost more than all the rest of a header.
Whatever is unusual or damaged is left to pydicom.
"""

import struct
from functools import lru_cache
from typing import BinaryIO

from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset, FileDataset, FileMetaDataset
from pydicom.tag import BaseTag
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32, STANDARD_VR

from hepacs.imaging.dicom.elements import string
from hepacs.imaging.dicom.syntaxes import BIG_ENDIAN, DECODABLE, DEFLATED, IMPLICIT

UNDEFINED_LENGTH = 0xFFFFFFFF
_META_START, _AFTER_META, _PIXELS = 132, 0x0003_0000, 0x7FE0_0008
_ITEM, _END_OF_ITEM, _END_OF_SEQUENCE = 0xFFFE_E000, 0xFFFE_E00D, 0xFFFE_E0DD
_READ_SIZES = (2**14, 2**18, 2**23)
_MAX_NESTING = 16
_VRS = {vr.value.encode(): (vr.value, vr in EXPLICIT_VR_LENGTH_32) for vr in STANDARD_VR}
_explicit = struct.Struct("<HH2sH").unpack_from
_implicit = struct.Struct("<HHI").unpack_from
_long = struct.Struct("<I").unpack_from
_tag = lru_cache(maxsize=8192)(BaseTag)


def skim_header(file: BinaryIO) -> Dataset | None:
    """What `dcmread(stop_before_pixels=True)` gives for a little-endian image with a preamble, or None."""
    for size in _READ_SIZES:
        file.seek(0)
        data = file.read(size)
        try:
            raw, offset = _elements(data, _META_START, False, _AFTER_META)
            meta = FileMetaDataset(raw)
            syntax = string(meta, "TransferSyntaxUID")
            if syntax not in DECODABLE or syntax in (BIG_ENDIAN, DEFLATED):
                return None
            implicit = syntax == IMPLICIT
            if implicit and data[offset + 4 : offset + 6] in _VRS:
                return None  # It is not encoded as it says.
            raw, offset = _elements(data, offset, implicit, _PIXELS)
        except (KeyError, ValueError):
            return None
        except struct.error:
            if len(data) < size:
                return None
        else:
            file.seek(offset)
            return FileDataset(file.name, raw, data[:128], meta, implicit, True)
    return None


def _elements(data: bytes, offset: int, implicit: bool, stop: int, depth: int = 0) -> tuple[dict, int]:
    """Up to the first tag at or after `stop`, and that tag's offset. Raises struct.error if `data` ends."""
    elements: dict[BaseTag, RawDataElement] = {}
    while True:
        group, element, code, length = _explicit(data, offset)
        if (number := group << 16 | element) >= stop:
            return elements, offset
        vr, is_long = (None, False) if implicit else _VRS[code]
        offset += 12 if is_long else 8
        if implicit or is_long:
            (length,) = _long(data, offset - 4)
        start = offset
        if length == UNDEFINED_LENGTH:
            if vr not in (None, "SQ") or depth > _MAX_NESTING:
                raise ValueError
            vr, length = "SQ", _end_of_items(data, start, implicit, depth + 1) - start
            offset += 8
        offset += length
        tag = _tag(number)
        elements[tag] = RawDataElement(tag, vr, length, data[start : start + length], start, implicit, True)


def _end_of_items(data: bytes, offset: int, implicit: bool, depth: int) -> int:
    while True:
        group, element, length = _implicit(data, offset)
        if (number := group << 16 | element) == _END_OF_SEQUENCE:
            return offset
        if number != _ITEM:
            raise ValueError
        if length == UNDEFINED_LENGTH:
            offset, length = _elements(data, offset + 8, implicit, _END_OF_ITEM, depth)[1], 0
        offset += 8 + length
