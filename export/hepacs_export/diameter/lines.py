"""The diameters that a reader would draw across a mask's lesions."""

from collections.abc import Iterator

import numpy as np

from hepacs.domain.prompt import Prompt
from hepacs.imaging.volume import TUMOUR, Mask
from hepacs_workers.stages.measure.long_axis import long_axis
from hepacs_workers.stages.measure.region import Region, lesion_regions
from hepacs_workers.stages.segment.lesions import MAX_LESIONS, number_lesions

_LEAST_MM = 10
_END_ERROR, _SLICE_ERROR = 0.06, 0.1
"""Deviations as shares of the length: of each end within the slice, and of the slice from the widest."""


def measured_lesions(mask: Mask) -> Iterator[tuple[Region, Prompt]]:
    """Each lesion of 1 cm or more, with its long axis."""
    numbers, _ = number_lesions(mask.labels == TUMOUR)
    numbers[numbers > MAX_LESIONS] = 0
    for region in lesion_regions(numbers.astype(np.uint8), mask.geometry).values():
        _, line = long_axis(region)
        ends = [(mask.geometry.affine @ (*end, line.slice_index, 1))[:3] for end in (line.start, line.end)]
        if np.linalg.norm(ends[0] - ends[1]) >= _LEAST_MM:
            yield region, Prompt(start=tuple(ends[0]), end=tuple(ends[1]))


def imprecise(exact: Prompt, random: np.random.Generator) -> Prompt:
    """As a hurried reader would draw it."""
    errors = random.normal(0, _END_ERROR, (2, 3))
    errors[:, 2] = random.normal(0, _SLICE_ERROR)
    start, end = np.array([exact.start, exact.end]) + exact.length_mm * errors
    return Prompt(start=tuple(start), end=tuple(end))
