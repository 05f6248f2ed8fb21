"""From probabilities to a mask on the scan's own grid, with confidences for lesions and scan."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from hepacs.imaging import large_arrays
from hepacs.imaging.boxes import Box, areas_along, bounding_box, grown
from hepacs.imaging.resampling import corners, long_axis, resample, within
from hepacs.imaging.volume import LIVER, TUMOUR, Geometry
from hepacs_workers.stages.segment.lesions import MAX_LESIONS, number_lesions, sphere_diameter_mm
from hepacs_workers.stages.segment.search import Probabilities
from hepacs_workers.stages.segment.settings import Postprocessing

_NEGLIGIBLE_TUMOUR_ML = 4.0
_POLE_MM = 20.0


@dataclass
class Postprocessed:
    labels: NDArray[np.uint8]
    lesion_map: NDArray[np.uint8]
    lesion_confidence: list[float] = field(default_factory=list)
    doubtful: set[int] = field(default_factory=set)
    confidence: float = 0.0


def postprocess(found: Probabilities | None, geometry: Geometry, settings: Postprocessing) -> Postprocessed:
    output = Postprocessed(
        large_arrays.zeros(geometry.shape, np.uint8), large_arrays.zeros(geometry.shape, np.uint8)
    )
    if found is None:
        return output
    # Whatever lies apart from the liver is some other organ, however much it looks like a tumour.
    stray = (found.liver > 0.5) & ~found.organ
    if liver := _onto(geometry, np.where(stray, 0, found.liver), found.grid, 0.5):
        box, probability = liver
        for slab in large_arrays.slabs(probability.shape):
            output.labels[box][slab] = (probability[slab] > 0.5) * np.uint8(LIVER)
    if tumour := _onto(geometry, np.where(stray, 0, found.tumour), found.grid, settings.tumour_threshold):
        _add_lesions(output, *tumour, geometry, settings)
    output.confidence = _expected_dice(found, settings)
    if len(output.lesion_confidence) > len(output.doubtful):  # Doubtful lesions decide nothing.
        output.confidence = min(output.confidence, found.stability)
    return output


def _onto(
    geometry: Geometry, probability: NDArray[np.float32], grid: Geometry, threshold: float
) -> tuple[Box, NDArray[np.float32]] | None:
    """The part of `geometry` in which `probability` can pass `threshold`, and its values there."""
    source = bounding_box(probability > threshold)
    if source is None:
        return None
    source = grown(source, 1, grid.shape)
    part = grid.cut(source)
    indices = (np.linalg.inv(geometry.affine) @ corners(part, margin=0.5))[2::-1]
    starts = np.clip(np.ceil(indices.min(axis=1)), 0, geometry.shape).astype(int)
    stops = np.clip(np.floor(indices.max(axis=1)) + 1, 0, geometry.shape).astype(int)
    if (starts >= stops).any():
        return None
    box = tuple(map(slice, starts.tolist(), stops.tolist()))
    target, known = geometry.cut(box), np.ascontiguousarray(probability[source])
    values = large_arrays.zeros(target.shape, np.float32)
    for slab in large_arrays.slabs(target.shape):
        values[slab] = resample(known, part, target.cut(slab))
    return box, values


def _add_lesions(
    output: Postprocessed,
    box: Box,
    probability: NDArray[np.float32],
    geometry: Geometry,
    settings: Postprocessing,
) -> None:
    labels, lesion_map = output.labels[box], output.lesion_map[box]
    numbers, sizes = number_lesions((probability > settings.tumour_threshold) & (labels > 0))
    diameters = sphere_diameter_mm(sizes * geometry.voxel_ml)
    count = min(MAX_LESIONS, int((diameters >= settings.smallest_lesion_mm).sum()))
    for number, around in enumerate(ndimage.find_objects(numbers, count) if count else [], start=1):
        lesion = numbers[around] == number
        labels[around][lesion] = TUMOUR
        lesion_map[around][lesion] = number
        confidence = float(probability[around][lesion].mean())
        output.lesion_confidence.append(min(confidence, 1.0))
        diameter = diameters[number - 1]
        if (
            confidence < settings.counted_confidence
            or diameter < settings.counted_lesion_mm
            or (diameter < _POLE_MM and _is_pole(output, number, within(box, around), geometry))
        ):
            output.doubtful.add(number)


def _is_pole(output: Postprocessed, number: int, box: Box, geometry: Geometry) -> bool:
    """Whether a lesion is most of the liver at its level. Cut across, the dome or tip looks like a nodule."""
    axis = 2 - long_axis(geometry)
    levels = tuple(side if each == axis else slice(None) for each, side in enumerate(box))
    lesion = areas_along(output.lesion_map[box] == number, axis)
    liver = areas_along(output.labels[levels], axis)
    return bool((lesion > liver / 2).any())


def _expected_dice(found: Probabilities, settings: Postprocessing) -> float:
    """The Dice that the mask would have if the probabilities were true: the liver's times the tumour's."""

    def dice(probability: NDArray[np.float32], region: NDArray[np.bool_], slack: float) -> float:
        overlap = 2 * float(probability[region].sum())
        return (overlap + slack) / (float(probability.sum()) + np.count_nonzero(region) + slack)

    tumour = found.tumour * found.organ
    # The slack keeps a speck in a healthy liver from sending the scan to review.
    slack = 2 * _NEGLIGIBLE_TUMOUR_ML / found.grid.voxel_ml
    liver_dice = dice(found.liver, found.organ, 0)
    return min(1.0, liver_dice * dice(tumour, tumour > settings.tumour_threshold, slack))
