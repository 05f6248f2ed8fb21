"""A Segmentation's frames, encoded straight to Explicit VR Little Endian.

highdicom takes overlapping segments only as one array of slices by segments, which is 80 MB a lesion for
a long CT, and builds eight datasets for each of thousands of frames. Here a slice's part of a frame is
encoded once, and all empty frames share one buffer.
"""

import math
import struct
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from pydicom.datadict import dictionary_VR, tag_for_keyword

from hepacs.codes import Code
from hepacs_workers.dicom.frames import Frame
from hepacs_workers.dicom.instances import sop_class
from hepacs_workers.dicom.stacks import Stack
from hepacs_workers.reports import concepts
from hepacs_workers.reports.segments import Segment
from hepacs_workers.volume import Segmentation

FULL_GRID_BYTES = 64 * 2**20
"""Some viewers misplace the frames of a sparse Segmentation, so empty ones are kept up to this size."""

SegFrame = tuple[Segment, int]

_BATCH = 8
"""Frames follow each other bit by bit, so only eight together are sure to end on a whole byte."""


def frames_to_write(segments: Sequence[Segment], shape: tuple[int, int, int]) -> list[SegFrame]:
    """Segment by segment, the slices in order. The liver always has a frame for every slice."""
    every_slice = range(shape[0])
    sparse = len(segments) * math.prod(shape) > 8 * FULL_GRID_BYTES
    return [
        (segment, index)
        for segment in segments
        for index in (segment.slices if sparse and segment.lesion else every_slice)
    ]


def packed_pixels(frames: Sequence[SegFrame], segmentation: Segmentation) -> list[bytes]:
    """The value of Pixel Data, in pieces."""
    _, rows, columns = segmentation.mask.labels.shape
    empty = bytes(rows * columns * _BATCH // 8)
    pieces = []
    for start in range(0, len(frames), _BATCH):
        batch = frames[start : start + _BATCH]
        if len(batch) == _BATCH and not any(index in segment.slices for segment, index in batch):
            pieces.append(empty)
        else:
            planes = [segment.on_slice(segmentation, index) for segment, index in batch]
            pieces.append(np.packbits(planes, bitorder="little").tobytes())
    return [*pieces, bytes(sum(map(len, pieces)) % 2)]


def encoded_tail(frames: Sequence[SegFrame], stack: Stack, pixels: Sequence[bytes]) -> list[bytes]:
    """The file's last two elements: the functional groups of each frame, and the pixels."""
    derivations = [_derivation(source) for source in stack.frames]
    positions = [_position(source) for source in stack.frames]
    groups = []
    for segment, index in frames:
        indices = _element("DimensionIndexValues", struct.pack("<II", segment.number, index + 1))
        number = _element("ReferencedSegmentNumber", struct.pack("<H", segment.number))
        groups.append(
            derivations[index]
            + _sequence("FrameContentSequence", indices)
            + positions[index]
            + _sequence("SegmentIdentificationSequence", number)
        )
    pixel_data = struct.pack("<HH2sxxI", 0x7FE0, 0x0010, b"OB", sum(map(len, pixels)))
    return [_sequence("PerFrameFunctionalGroupsSequence", *groups), pixel_data, *pixels]


def decimals(numbers: Iterable[float]) -> list[str]:
    """As decimal strings, which have 16 characters at most."""
    return [f"{round(float(number), 10):.10g}" for number in numbers]


def _derivation(source: Frame) -> bytes:
    image = (
        _text("ReferencedSOPClassUID", sop_class(source.instance.header))
        + _text("ReferencedSOPInstanceUID", source.string("SOPInstanceUID"))
        + (_text("ReferencedFrameNumber", str(source.frame_number)) if source.frame_number else b"")
        + _text("SpatialLocationsPreserved", "YES")
        + _code("PurposeOfReferenceCodeSequence", concepts.SOURCE_IMAGE)
    )
    derivation = _sequence("SourceImageSequence", image) + _code(
        "DerivationCodeSequence", concepts.SEGMENTATION
    )
    return _sequence("DerivationImageSequence", derivation)


def _position(source: Frame) -> bytes:
    return _sequence(
        "PlanePositionSequence", _text("ImagePositionPatient", "\\".join(decimals(source.position)))
    )


@cache
def _code(keyword: str, code: Code) -> bytes:
    parts = ("CodeValue", code.value), ("CodingSchemeDesignator", code.scheme), ("CodeMeaning", code.meaning)
    return _sequence(keyword, b"".join(_text(*part) for part in parts))


def _text(keyword: str, text: str) -> bytes:
    value = text.encode("latin-1")
    padding = b"\0" if _opening(keyword).endswith(b"UI") else b" "
    return _element(keyword, value + padding * (len(value) % 2))


def _element(keyword: str, value: bytes) -> bytes:
    return _opening(keyword) + struct.pack("<H", len(value)) + value


def _sequence(keyword: str, *items: bytes) -> bytes:
    value = b"".join(struct.pack("<HHI", 0xFFFE, 0xE000, len(item)) + item for item in items)
    return _opening(keyword) + struct.pack("<xxI", len(value)) + value


@cache
def _opening(keyword: str) -> bytes:
    group, element = divmod(tag_for_keyword(keyword) or 0, 0x10000)
    return struct.pack("<HH2s", group, element, dictionary_VR(keyword).encode())
