"""Registration on the liver and its surroundings: rigid, and then deformable if the liver has changed shape.

The images drive it, by their mutual information. The liver's outlines in the two phases only judge it, since
a tumour that one of them misses would otherwise pull the liver out of shape.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage

from hepacs.domain.errors import InputError
from hepacs.domain.result import Phase, Registration
from hepacs.imaging import large_arrays
from hepacs.imaging.boxes import bounding_box, grown
from hepacs.imaging.volume import Geometry, Mask, Volume
from hepacs_workers.stages.phases import MultiphaseStudy, volume_of
from hepacs_workers.stages.register.transforms import Displacement, PhaseTransform, is_within, labels_on

REGISTERED_PHASES = (Phase.UNENHANCED, Phase.PORTAL, Phase.DELAYED, Phase.HEPATOBILIARY)

_VOXEL_MM, _SURROUNDINGS_MM, _KNOT_MM, _FIELD_MM = 4.0, 12.0, 70.0, 10.0
_CT_RANGE = (-150, 200)
"""Air, bone and contrast in arteries would take up most of the histogram."""
_SAMPLES = 6000
_THICKEST_MM = 5.5
"""Slices further apart than this are thick."""
_RIGID_IS_ENOUGH, _RIGID_IS_ENOUGH_IF_THICK = 0.96, 0.92
"""Two outlines of one liver agree little better than this, even with no motion."""
_LEAST_OVERLAP, _LEAST_COVERED = 0.85, 0.9
_LEAST_LIVER_ML = 150


def register_phases(study: MultiphaseStudy, livers: Mapping[Phase, Mask]) -> list[PhaseTransform]:
    """One for each other contrast phase of the study. One that fails says why, and raises nothing."""
    fixed = _Reduced.of(volume_of(study.arterial), livers[Phase.ARTERIAL], margin_mm=2 * _SURROUNDINGS_MM)
    transforms = []
    for phase in (each for each in REGISTERED_PHASES if each in study.stacks):
        named: dict[str, Any] = {"phase": phase, "acquisition": study.stacks[phase].label}
        try:
            volume = volume_of(study.stacks[phase])
            if phase not in livers:
                raise InputError("no segmenter in use takes this phase")
            displacement, found = _register(fixed, volume, livers[phase])
            transforms.append(PhaseTransform(Registration(**named, **found), displacement))
        except InputError as error:
            transforms.append(PhaseTransform(Registration(**named, problem=str(error)), None))
    return transforms


@dataclass(frozen=True, eq=False)
class _Reduced:
    """The box around a liver, in voxels of about 4 mm."""

    image: sitk.Image
    liver: NDArray[np.bool_]
    grid: Geometry
    whole: Geometry

    @classmethod
    def of(cls, volume: Volume, mask: Mask, margin_mm: float) -> "_Reduced":
        whole = volume.geometry
        box = grown(
            bounding_box(mask.labels) or tuple(map(slice, [0] * 3, whole.shape)),
            margin_mm / whole.spacing[::-1],
            whole.shape,
        )
        part, voxels = whole.cut(box), volume.voxels[box]
        low, high = _CT_RANGE if volume.modality == "CT" else (0, np.percentile(voxels[:, ::4, ::4], 99))
        bins = np.clip(np.rint(_VOXEL_MM / whole.spacing), 1, part.shape[::-1]).astype(int).tolist()
        images, livers = [], []
        for slab in large_arrays.slabs((part.shape[0] // bins[2] * bins[2], *part.shape[1:]), bins[2]):
            values = np.clip(voxels[slab], low, high).astype(np.float32, copy=False)
            images.append(sitk.BinShrink(part.image(values), bins))
            livers.append(sitk.BinShrink(part.image((mask.labels[box][slab] > 0) * np.uint8(200)), bins))
        binned, liver = (np.concatenate(list(map(sitk.GetArrayFromImage, each))) for each in (images, livers))
        grid = replace(Geometry.of(images[0]), shape=binned.shape)
        return cls(grid.image(binned), liver > 100, grid, whole)

    @property
    def centre(self) -> NDArray[np.float64]:
        return np.asarray((self.grid.affine @ (*ndimage.center_of_mass(self.liver)[::-1], 1))[:3])

    @property
    def liver_ml(self) -> float:
        return np.count_nonzero(self.liver) * self.grid.voxel_ml


def _register(fixed: _Reduced, volume: Volume, mask: Mask) -> tuple[Displacement, dict[str, Any]]:
    """With the fields of a Registration. Raises InputError, with the cause, if it cannot be trusted."""
    moving = _Reduced.of(volume, mask, margin_mm=60)
    if min(fixed.liver_ml, moving.liver_ml) < _LEAST_LIVER_ML:
        raise InputError(
            "no liver was found in it" if fixed.liver_ml >= _LEAST_LIVER_ML else "no liver leads it"
        )

    def overlap(displacement: Displacement) -> float:
        """Of the smaller liver, as the other outline may hold a tumour that this one misses."""
        moved = labels_on(mask.labels, mask.geometry, displacement, fixed.grid) > 0
        smaller = min(int(moved.sum()), int(fixed.liver.sum()))
        return int((moved & fixed.liver).sum()) / max(smaller, 1)

    try:
        rigid = _rigid(fixed, moving)
        best, method = displacement_of(rigid, fixed.whole), "rigid"
        is_thick = volume.geometry.spacing.max() > _THICKEST_MM
        if (score := overlap(best)) < (_RIGID_IS_ENOUGH_IF_THICK if is_thick else _RIGID_IS_ENOUGH):
            bent = displacement_of(_deformable(fixed, moving, rigid), fixed.whole)
            if (better := overlap(bent)) > score and _is_plausible(bent):
                best, method, score = bent, "deformable", better
    except RuntimeError:  # ITK has no class for it
        raise InputError("it hardly overlaps the arterial phase") from None
    if (
        is_within(best.voxels_in(volume.geometry, fixed.grid), volume.geometry)[fixed.liver].mean()
        < _LEAST_COVERED
    ):
        raise InputError("it does not cover the whole liver")
    if score < _LEAST_OVERLAP:
        raise InputError(f"the two livers overlap by only {score:.0%}")
    shift = np.linalg.norm(np.subtract(rigid.TransformPoint(fixed.centre.tolist()), fixed.centre))
    return best, {"method": method, "shift_mm": round(float(shift), 1), "liver_overlap": round(score, 2)}


def _method(fixed: _Reduced) -> sitk.ImageRegistrationMethod:
    near = ndimage.distance_transform_edt(~fixed.liver, fixed.grid.spacing[::-1]) <= _SURROUNDINGS_MM
    method = sitk.ImageRegistrationMethod()
    method.SetNumberOfWorkUnits(1)  # Sums in one order, so that a rerun gives the same result.
    method.SetMetricAsMattesMutualInformation(32)
    method.SetMetricFixedMask(fixed.grid.image(near.astype(np.uint8)))
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(min(_SAMPLES / np.count_nonzero(near), 1), seed=1)
    method.SetMetricUseFixedImageGradientFilter(False)
    method.SetMetricUseMovingImageGradientFilter(False)
    method.SetInterpolator(sitk.sitkLinear)
    return method


def _rigid(fixed: _Reduced, moving: _Reduced) -> sitk.Transform:
    """From where the scanner says that the liver lies, or from centre to centre if that fits better."""
    method, centre = _method(fixed), fixed.centre.tolist()

    def misfit(start: sitk.Transform) -> float:
        method.SetInitialTransform(start)
        try:
            return float(method.MetricEvaluate(fixed.image, moving.image))
        except RuntimeError:  # They do not overlap.
            return np.inf

    shifts = [(0, 0, 0), (moving.centre - centre).tolist()]
    rigid = min((sitk.Euler3DTransform(centre, 0, 0, 0, shift) for shift in shifts), key=misfit)
    method.SetInitialTransform(rigid)
    method.SetOptimizerAsRegularStepGradientDescent(4, 0.1, 60, gradientMagnitudeTolerance=1e-7)
    method.SetOptimizerScales([100.0**2] * 3 + [1.0] * 3)  # A radian moves the liver's edge by 100 mm.
    method.Execute(fixed.image, moving.image)
    return rigid


def _deformable(fixed: _Reduced, moving: _Reduced, rigid: sitk.Transform) -> sitk.Transform:
    extent = np.multiply(fixed.grid.shape[::-1], fixed.grid.spacing)
    spline = sitk.BSplineTransformInitializer(fixed.image, np.ceil(extent / _KNOT_MM).astype(int).tolist())
    moved = sitk.Resample(moving.image, fixed.image, rigid, useNearestNeighborExtrapolator=True)
    method = _method(fixed)
    method.SetInitialTransform(spline)
    method.SetOptimizerAsRegularStepGradientDescent(20, 1, 20, gradientMagnitudeTolerance=1e-9)
    method.Execute(fixed.image, moved)
    return sitk.CompositeTransform([rigid, spline])


def displacement_of(transform: sitk.Transform, arterial: Geometry) -> Displacement:
    """On a coarse grid that is parallel to the arterial one, and holds all of it."""
    steps = _FIELD_MM / arterial.spacing
    columns, rows, slices = (np.ceil(np.array(arterial.shape[::-1]) / steps).astype(int) + 1).tolist()
    grid = Geometry((slices, rows, columns), arterial.affine @ np.diag([*steps, 1]))
    sampler = sitk.TransformToDisplacementFieldFilter()
    sampler.SetReferenceImage(grid.image(np.zeros(grid.shape, np.uint8)))
    field = sitk.GetArrayFromImage(sampler.Execute(transform))
    return Displacement(np.moveaxis(field, -1, 0).astype(np.float32), grid)


def _is_plausible(displacement: Displacement) -> bool:
    """Breathing bends a liver, and neither halves nor doubles any part of it."""
    to_index = np.linalg.inv(displacement.grid.affine[:3, :3])
    slopes = np.stack([np.gradient(displacement.mm, axis=axis) for axis in (3, 2, 1)], axis=-1)
    growth = np.linalg.det(np.moveaxis(slopes, 0, -2) @ to_index + np.eye(3))
    return bool(np.quantile(growth, 0.005) > 0.5 and np.quantile(growth, 0.995) < 2)
