"""The grid that a set of frames lies on, taken from their positions alone."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from hepacs.domain.errors import InputError
from hepacs.imaging.dicom.frames import Frame
from hepacs.imaging.dicom.limits import check_voxels
from hepacs.imaging.volume import Geometry

SAME_POSITION_MM = 0.05
_STRAY_SHARE = 0.2
"""How far, in slice steps, a slice may lie from its place on the grid: positions are often rounded."""
_FEWEST_IN_RUN = 5
"""Equal steps in a row that show a spacing to be meant, and not the work of lost images."""
_MOST_RUNS = 3


def missing_geometry(frame: Frame) -> str | None:
    """The element without which this frame cannot be placed in the patient."""
    if len(frame.position) != 3:
        return "Image Position (Patient)"
    if len(frame.orientation) != 6 or not _orthonormal(frame.orientation):
        return "Image Orientation (Patient)"
    if len(frame.pixel_spacing) != 2 or min(frame.pixel_spacing) <= 0:
        return "Pixel Spacing"
    return "Rows or Columns" if min(frame.shape) <= 0 else None


def _orthonormal(orientation: tuple[float, ...]) -> bool:
    a, b, c, d, e, f = orientation
    errors = (a * a + b * b + c * c - 1, d * d + e * e + f * f - 1, a * d + b * e + c * f)
    return max(map(abs, errors)) < 0.02


def normal_of(frame: Frame) -> NDArray[np.float64]:
    normal = np.cross(frame.orientation[:3], frame.orientation[3:])
    return normal / np.linalg.norm(normal)


def heights(frames: Sequence[Frame]) -> NDArray[np.float64]:
    """Each frame's position along the normal."""
    return np.array([frame.position for frame in frames]) @ normal_of(frames[0])


def levels(frames: Sequence[Frame]) -> NDArray[np.intp]:
    """For each frame, the rank of its position among the distinct ones."""
    along = heights(frames)
    order = np.argsort(along, kind="stable")
    ranks = np.zeros(len(frames), np.intp)
    ranks[order[1:]] = np.cumsum(np.diff(along[order]) > SAME_POSITION_MM)
    return ranks


def geometry_of(frames: Sequence[Frame]) -> Geometry:
    """Of frames sorted along their normal. Raises InputError unless they are evenly spaced on one line."""
    first = frames[0]
    gaps = np.diff(heights(frames))
    if not len(gaps) or gaps.max() <= SAME_POSITION_MM:
        raise InputError("it shows a single position, not a volume")
    if gaps.min() <= SAME_POSITION_MM:
        raise InputError("several different images share a position, and no header tells their phases apart")
    positions = np.array([frame.position for frame in frames])
    step = (positions[-1] - positions[0]) / len(gaps)
    strays = positions - positions[0] - np.outer(np.arange(len(frames)), step)
    if np.abs(strays @ normal_of(first)).max() > _STRAY_SHARE * gaps.mean() or gaps.max() > 1.5 * gaps.min():
        raise InputError(_describe_gaps(gaps))
    shift = np.linalg.norm(strays, axis=1).max()
    if shift > max(_STRAY_SHARE * gaps.mean(), *first.pixel_spacing):
        raise InputError(f"its slices are shifted against each other by up to {shift:.1f} mm")
    check_voxels(len(frames) * first.shape[0] * first.shape[1])
    return grid_from(first, step, len(frames))


def runs_of_even_spacing(frames: Sequence[Frame]) -> list[slice]:
    """Where sorted frames change their spacing, as below the liver, the stretches between; else none.

    Two runs share the slice at which the spacing changes, or have one step between them that is no longer
    than the wider spacing.
    """
    gaps = np.diff(heights(frames))
    changes = np.flatnonzero(np.abs(np.diff(gaps)) > _STRAY_SHARE * np.minimum(gaps[:-1], gaps[1:])) + 1
    stretches = list(pairwise([0, *changes.tolist(), len(gaps)]))
    runs = [(start, stop) for start, stop in stretches if stop - start >= _FEWEST_IN_RUN]
    if not 1 < len(runs) <= _MOST_RUNS or (runs[0][0], runs[-1][1]) != (0, len(gaps)):
        return []
    for (_, end), (start, _) in pairwise(runs):
        fine, wide = sorted((gaps[end - 1], gaps[start]))
        is_gap = start - end > 1 or gaps[end] > (1 + _STRAY_SHARE) * wide
        if is_gap or fine <= SAME_POSITION_MM or wide <= (1 + _STRAY_SHARE) * fine:
            return []
    return [slice(start, stop + 1) for start, stop in runs]


def grid_from(first: Frame, step: NDArray[np.float64], slices: int) -> Geometry:
    affine = np.eye(4)
    directions = np.reshape(first.orientation, (2, 3))
    affine[:3, :2] = directions.T / np.linalg.norm(directions, axis=1) * first.pixel_spacing[::-1]
    affine[:3, 2] = step
    affine[:3, 3] = first.position
    return Geometry((slices, *first.shape), affine)


def _describe_gaps(gaps: NDArray[np.float64]) -> str:
    usual = float(np.quantile(gaps, 0.25, method="lower"))
    steps = gaps / usual
    missing = int(np.round(steps).sum()) - len(gaps)
    if missing > 0 and np.abs(steps - np.round(steps)).max() <= _STRAY_SHARE:
        count = "1 slice is" if missing == 1 else f"{missing} slices are"
        where = f"a gap of {gaps.max():.4g} mm follows slice {gaps.argmax() + 1}"
        return f"{count} missing: {where}, where the spacing is {usual:.4g} mm"
    return f"its slice spacing is uneven, from {gaps.min():.4g} to {gaps.max():.4g} mm: slices may be missing"
