"""A Segmentation's frames: which there are, where each lies, and their pixels.

highdicom takes overlapping segments only as one array of slices by segments, which is 80 MB a lesion for
a long CT, and builds eight datasets for each of thousands of frames. Here a slice's part of a frame is
encoded once, and all empty frames share one buffer.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from hepacs.imaging.dicom.encoding import Item, coded, item
from hepacs.imaging.dicom.frames import Frame
from hepacs.imaging.dicom.stacks import Stack
from hepacs.imaging.volume import Segmentation
from hepacs_workers.writers import concepts
from hepacs_workers.writers.header import reference
from hepacs_workers.writers.segments import Segment

FULL_GRID_BYTES = 64 * 2**20
"""Some viewers misplace the frames of a sparse Segmentation, so empty ones are kept up to this size."""

SegFrame = tuple[Segment, int]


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
    area = segmentation.mask.labels[0].size
    # Frames follow each other bit by bit, so it may take up to eight to end on a whole byte.
    together = 8 // math.gcd(area, 8)
    empty = bytes(area * together // 8)
    pieces = []
    for start in range(0, len(frames), together):
        batch = frames[start : start + together]
        if len(batch) == together and not any(index in segment.slices for segment, index in batch):
            pieces.append(empty)
        else:
            planes = [segment.on_slice(segmentation, index) for segment, index in batch]
            pieces.append(np.packbits(planes, bitorder="little").tobytes())
    return [*pieces, bytes(sum(map(len, pieces)) % 2)]


def functional_groups(frames: Sequence[SegFrame], stack: Stack) -> list[Item]:
    """For each frame its source, indices, position and segment, which is the order of their tags."""
    sources = [_source(frame) for frame in stack.frames]
    positions = [
        item(PlanePositionSequence=[item(ImagePositionPatient=decimals(frame.position))])
        for frame in stack.frames
    ]
    return [
        sources[index]
        + item(FrameContentSequence=[item(DimensionIndexValues=[segment.number, index + 1])])
        + positions[index]
        + item(SegmentIdentificationSequence=[item(ReferencedSegmentNumber=segment.number)])
        for segment, index in frames
    ]


def decimals(numbers: Iterable[float]) -> list[str]:
    """As decimal strings, which have 16 characters at most."""
    return [f"{round(float(number), 10):.10g}" for number in numbers]


def _source(frame: Frame) -> Item:
    image = reference(
        frame.instance.header,
        ReferencedFrameNumber=frame.frame_number,
        SpatialLocationsPreserved="YES",
        PurposeOfReferenceCodeSequence=[coded(concepts.SOURCE_IMAGE)],
    )
    derivation = item(SourceImageSequence=[image], DerivationCodeSequence=[coded(concepts.SEGMENTATION)])
    return item(DerivationImageSequence=[derivation])
