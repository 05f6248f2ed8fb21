"""A coarse axial view of a stack, whatever its plane: enough to measure enhancement, and cheap to load."""

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from hepacs.domain.errors import InputError
from hepacs.imaging.dicom.geometry import SAME_POSITION_MM, grid_from, heights, missing_geometry, normal_of
from hepacs.imaging.dicom.pixels import load_frames
from hepacs.imaging.dicom.stacks import Stack
from hepacs.imaging.resampling import corners
from hepacs.imaging.volume import Geometry, Mask, Volume

PIXEL_MM = 1.5
_SLICE_MM = 7.0
_MAX_SHAPE = (300, 480, 480)
"""A body is smaller than this, whatever a header says."""


def is_axial(stack: Stack) -> bool:
    return abs(normal_of(stack.middle)[2]) > 0.8


def survey(stack: Stack) -> Volume:
    """A broken stack's gaps are bridged by the nearest slices. Raises InputError if even that fails."""
    frames = [frame for frame in stack.frames if not (frame.instance.defect or missing_geometry(frame))]
    along = heights(frames) if frames else np.empty(0)
    if len(frames) < 2 or np.diff(along).min() <= SAME_POSITION_MM:
        raise InputError(stack.defect or "it is not a volume")
    gap = float(np.median(np.diff(along)))
    step = gap * max(round((_SLICE_MM if is_axial(stack) else PIXEL_MM) / gap), 1)
    count = min(int((along[-1] - along[0] + gap / 2) / step) + 1, 2 * len(frames))
    picked = [frames[np.abs(along - along[0] - index * step).argmin()] for index in range(count)]
    direction = np.subtract(frames[-1].position, frames[0].position) / (along[-1] - along[0])
    geometry = grid_from(picked[0], direction * step, count)
    image = geometry.image(load_frames(picked))
    bins = [min(max(round(PIXEL_MM / size), 1), *picked[0].shape) for size in geometry.spacing[:2]]
    grid = _axial_grid(geometry, abs(direction[2]) * step if is_axial(stack) else _SLICE_MM)
    outside = -1000 if stack.modality == "CT" else 0
    voxels = _resample(sitk.BinShrink(image, [*bins, 1]), grid, sitk.sitkLinear, outside)
    return Volume(voxels, grid, stack.modality)


def mask_on(mask: Mask, grid: Geometry) -> NDArray[np.uint8]:
    return _resample(mask.geometry.image(mask.labels), grid, sitk.sitkNearestNeighbor, 0)


def _axial_grid(geometry: Geometry, slice_mm: float) -> Geometry:
    points = corners(geometry)[:3]
    spacing = np.array([PIXEL_MM, PIXEL_MM, slice_mm])
    size = np.minimum(np.ptp(points, axis=1) / spacing + 1.01, _MAX_SHAPE[::-1]).astype(int)
    affine = np.diag([*spacing, 1])
    affine[:3, 3] = points.mean(axis=1) - (size - 1) * spacing / 2
    return Geometry((int(size[2]), int(size[1]), int(size[0])), affine)


def _resample(image: sitk.Image, grid: Geometry, interpolator: int, outside: float) -> NDArray:
    reference = grid.image(np.zeros(grid.shape, np.uint8))
    return sitk.GetArrayFromImage(sitk.Resample(image, reference, sitk.Transform(), interpolator, outside))
