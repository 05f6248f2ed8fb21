"""A lesion's longest diameter in the axial plane, from edge to edge, as callipers would measure it."""

import itertools

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from hepacs.domain.prompt import Prompt
from hepacs.domain.result import Diameter, Phase
from hepacs.imaging.boxes import corner
from hepacs_workers.stages.measure.region import Region, outline

MAX_AXIAL_TILT_DEGREES = 5.0

# Callipers turned in steps of 2° miss the longest diameter by less than 0.02%.
_ANGLES = np.radians(np.arange(0, 180, 2))
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_MAX_REFORMAT_STEPS = 160


def long_axis(region: Region) -> tuple[float, Diameter]:
    """The axial long axis in mm, and a line to show on a source slice."""
    length, plane, ends = _longest_line(region.inside, region.steps[1:])
    first_slice, *offset = corner(region.box).tolist()
    start, end = (ends + offset)[:, ::-1].tolist()
    normal = np.cross(*region.steps[1:])
    axial = abs(normal[2]) >= np.linalg.norm(normal) * np.cos(np.radians(MAX_AXIAL_TILT_DEGREES))
    if not axial:
        length = _longest_line(*_axial_reformat(region))[0]
    return length, Diameter(slice_index=first_slice + plane, start=start, end=end, axial=bool(axial))


def as_measured(prompt: Prompt, region: Region) -> tuple[float, Diameter]:
    """The reader's length, with their own line where it lies in a source slice and else with a marker."""
    start, end = (np.linalg.solve(region.geometry.affine, (*each, 1)) for each in (prompt.start, prompt.end))
    line = long_axis(region)[1]
    if prompt.phase is not Phase.ARTERIAL or round(start[2]) != round(end[2]):
        return prompt.length_mm, line.model_copy(update={"axial": False})
    drawn = Diameter(
        slice_index=round(start[2]), start=start[:2].tolist(), end=end[:2].tolist(), axial=line.axial
    )
    return prompt.length_mm, drawn


def _longest_line(
    planes: NDArray[np.bool_], steps: NDArray[np.float64]
) -> tuple[float, int, NDArray[np.float64]]:
    """The length, plane and (row, column) ends of the longest line across one connected piece of a plane."""
    to_mm = np.linalg.cholesky(steps @ steps.T)
    lines = []
    for plane, inside in enumerate(planes):
        pieces, _ = ndimage.label(inside, np.ones((3, 3)))
        for number, box in enumerate(ndimage.find_objects(pieces), start=1):
            points = outline(pieces[box] == number) + corner(box)
            reach = points @ to_mm @ _DIRECTIONS
            widest = reach[:, np.ptp(reach, axis=0).argmax()]
            ends = points[[widest.argmin(), widest.argmax()]]
            lines.append((float(np.linalg.norm((ends[1] - ends[0]) @ to_mm)), plane, ends))
    longest = max(line[0] for line in lines)
    # Of slices that tie, the middle one shows the lesion best.
    ties = [line for line in lines if line[0] > longest - 1e-6]
    return ties[len(ties) // 2]


def _axial_reformat(region: Region) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """The lesion in axial planes, and the steps from row to row and column to column in them."""
    corners = np.array(list(itertools.product(*((-1, size) for size in region.inside.shape)))) @ region.steps
    low, extent = corners.min(axis=0), np.ptp(corners, axis=0)
    step = max(region.geometry.spacing.min() / 2, extent.max() / _MAX_REFORMAT_STEPS)
    to_index = np.linalg.inv(region.steps.T)
    share = ndimage.affine_transform(
        region.inside.astype(np.float32),
        to_index[:, ::-1] * step,
        to_index @ low,
        output_shape=tuple(np.ceil(extent[::-1] / step).astype(int) + 1),
        order=1,
        mode="grid-constant",
    )
    return share >= min(0.5, share.max()), np.eye(2) * step
