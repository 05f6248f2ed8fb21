"""Transferring a lesion's mask from the arterial phase to another sequence, and drawing it a second time."""

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage

from hepacs.domain.errors import InputError
from hepacs.imaging.boxes import Box, bounding_box, grown
from hepacs.imaging.volume import Geometry, Volume

Region = NDArray[np.bool_]

_SURROUNDINGS_MM = 40
_VOXELS_ACROSS = 40
_LONGEST_SHIFT_MM = 30
"""Breath-holds differ by less, so a longer shift is a registration that has lost its way."""
_VOLUME_TOLERANCE = 0.25
_READER_ERROR_MM, _READER_STROKE_MM = 1.5, 6


def breathing_shift(arterial: Volume, region: Region, other: Volume) -> NDArray[np.float64]:
    """How far the lesion's surroundings have moved, in mm: the shift with the most mutual information."""
    box = _around(region, arterial.geometry, _SURROUNDINGS_MM)
    fixed = arterial.geometry.cut(box).image(arterial.voxels[box])
    extent = np.multiply(fixed.GetSize(), fixed.GetSpacing())
    step = max(extent.max() / _VOXELS_ACROSS, 2)
    fixed = sitk.BinShrink(fixed, np.maximum(step // fixed.GetSpacing(), 1).astype(int).tolist())
    moving = other.geometry.image(other.voxels)
    moving = sitk.BinShrink(moving, np.maximum(step // moving.GetSpacing(), 1).astype(int).tolist())
    method = sitk.ImageRegistrationMethod()
    method.SetNumberOfWorkUnits(1)  # Sums in one order, so that a rerun gives the same features.
    method.SetMetricAsMattesMutualInformation(32)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(4, 0.1, 60, gradientMagnitudeTolerance=1e-7)
    method.SetInitialTransform(sitk.TranslationTransform(3))
    try:
        shift = np.array(method.Execute(fixed, moving).GetParameters())
    except RuntimeError:  # ITK has no class for it
        raise InputError("it does not show the lesion's surroundings") from None
    if np.linalg.norm(shift) > _LONGEST_SHIFT_MM:
        raise InputError("it could not be registered to the arterial phase")
    return shift


def transferred(region: Region, source: Geometry, shift: NDArray[np.float64], target: Geometry) -> Region:
    box = _around(region, source, 2 * source.spacing.max())
    mask = source.cut(box).image(region[box].astype(np.float32))
    back = sitk.TranslationTransform(3, (-shift).tolist())
    moved = sitk.Resample(mask, target.image(np.zeros(target.shape, np.uint8)), back, sitk.sitkLinear)
    found = sitk.GetArrayViewFromImage(moved) >= 0.5
    if abs(found.sum() * target.voxel_ml / (region.sum() * source.voxel_ml) - 1) > _VOLUME_TOLERANCE:
        raise InputError("it does not hold the whole lesion, or its slices are too thick for it")
    return found


def perturbed(region: Region, geometry: Geometry) -> Region:
    """The outline as a second reader might draw it: a millimetre or two out here, and in there."""
    box, spacing = _around(region, geometry, 4 * _READER_ERROR_MM), geometry.spacing[::-1]
    inside = region[box]
    depth = np.where(inside, 1, -1) * (
        ndimage.distance_transform_edt(inside, spacing)
        + ndimage.distance_transform_edt(~inside, spacing)
        - spacing.min() / 2
    )
    noise = np.random.default_rng(int(inside.sum())).standard_normal(inside.shape)
    wobble = ndimage.gaussian_filter(noise, _READER_STROKE_MM / spacing)
    second = np.zeros_like(region)
    second[box] = depth > wobble * _READER_ERROR_MM / np.sqrt(np.mean(wobble**2))
    return second


def _around(region: Region, geometry: Geometry, margin_mm: float) -> Box:
    box = bounding_box(region)
    assert box
    return grown(box, margin_mm / geometry.spacing[::-1], geometry.shape)
