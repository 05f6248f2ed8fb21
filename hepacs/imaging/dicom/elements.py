"""Quick, tolerant reading of header elements.

pydicom's conversion of an element costs more than parsing it, and raises on faults that are common and
harmless, such as a decimal comma. Most values repeat from slice to slice, so they are converted here once.
"""

import math
import re
import struct
from functools import cache, lru_cache

from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.multival import MultiValue
from pydicom.sequence import Sequence
from pydicom.tag import BaseTag, Tag

BINARY_FORMATS = {"US": "H", "SS": "h", "UL": "I", "SL": "i", "FL": "f", "FD": "d"}
_CLOCK = re.compile(r"(\d\d):?(\d\d)(?::?(\d\d(?:\.\d*)?))?")


@cache
def definition(keyword: str) -> tuple[BaseTag, str]:
    """An element's tag and VR; the first VR, where it may have two."""
    return Tag(keyword), dictionary_VR(keyword)[:2]


@lru_cache(maxsize=4096)
def _split(value: bytes, vr: str, little_endian: bool) -> tuple[str, ...]:
    if code := BINARY_FORMATS.get(vr):
        layout = f"{'<' if little_endian else '>'}{len(value) // struct.calcsize(code)}{code}"
        return tuple(map(str, struct.unpack_from(layout, value)))
    return tuple(part.strip(" \0") for part in value.decode("latin-1").split("\\"))


def _values(dataset: Dataset, tag: BaseTag, vr: str) -> tuple[str, ...]:
    element = dataset.get_item(tag, keep_deferred=True)
    if element is None or element.value is None or element.value in (b"", ""):
        return ()
    if isinstance(element, RawDataElement):
        stated = vr if element.VR in (None, "UN") else element.VR
        return _split(element.value, stated, element.is_little_endian)
    if isinstance(element.value, bytes):
        return _split(element.value, vr, True)
    values = element.value if isinstance(element.value, MultiValue | list) else [element.value]
    return tuple(str(value).strip() for value in values)


def strings(dataset: Dataset, keyword: str) -> tuple[str, ...]:
    """The values of an element that holds codes, numbers or UIDs; none if it is absent or empty."""
    return _values(dataset, *definition(keyword))


def string(dataset: Dataset, keyword: str) -> str:
    return "\\".join(strings(dataset, keyword))


def items(dataset: Dataset, keyword: str) -> list[Dataset]:
    """Of a sequence; none if it is absent or damaged."""
    try:
        value = dataset.get(keyword)
    except Exception:  # noqa: BLE001  pydicom converts late, and has no one class for damaged elements
        return []
    return list(value) if isinstance(value, Sequence) else []


def private(dataset: Dataset, creator: str, group: int, offset: int, vr: str) -> tuple[str, ...]:
    """A vendor's element, found through its private creator."""
    for block in range(0x10, 0x20):
        owner = _values(dataset, BaseTag(group << 16 | block), "LO")
        if owner and owner[0].upper() == creator.upper():
            return _values(dataset, BaseTag(group << 16 | block << 8 | offset), vr)
    return ()


@lru_cache(maxsize=4096)
def as_numbers(values: tuple[str, ...]) -> tuple[float, ...]:
    """None at all if one of them is not a finite number."""
    try:
        numbers = tuple(float(value.replace(",", ".")) for value in values)
    except ValueError:
        return ()
    return numbers if all(map(math.isfinite, numbers)) else ()


def as_number(values: tuple[str, ...]) -> float | None:
    return next(iter(as_numbers(values)), None)


def integer(dataset: Dataset, keyword: str) -> int:
    """0 if absent or unreadable."""
    return int(as_number(strings(dataset, keyword)) or 0)


def seconds_of_day(time: str) -> float | None:
    """Of a TM value, also in the older spelling with colons."""
    if not (match := _CLOCK.match(time)):
        return None
    return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3] or 0)
