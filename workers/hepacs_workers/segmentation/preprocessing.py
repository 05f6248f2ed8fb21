"""From a scan to what the network sees. Training and inference both come through here."""

from itertools import product

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field

from hepacs.errors import InputError
from hepacs.result import Value
from hepacs_workers.boxes import Box, corner
from hepacs_workers.volume import Geometry, Volume

MAX_EXTENT_MM = (1000, 1000, 2500)
"""Left to right, front to back, feet to head: more than any scanner covers."""

_SHADING_MM = 40.0
_MR_TISSUE_LEVEL = 0.45
_MR_CEILING = 1.5


class Preprocessing(Value):
    """What a network expects of its input. A bundle keeps it under `settings.preprocessing`."""

    pixel_mm: float = Field(default=1.5, ge=0.3, le=5)
    slice_mm: float = Field(default=2.5, gt=0, description="Thinner slices are averaged to about this.")
    neighbour_mm: float = Field(default=4.0, ge=0, description="To the outer channels; 0 repeats the slice.")
    ct_window: tuple[float, float] = (-40.0, 160.0)


def prepare(volume: Volume, settings: Preprocessing) -> Volume:
    """The scan as true axial slices in the patient's axes, with air at 0 and soft tissue near 0.5."""
    binned = _bin(volume, settings)
    grid = _axial_grid(binned.geometry, settings.pixel_mm)
    voxels = resample(binned.voxels, binned.geometry, grid)
    if volume.modality == "MR":
        _flatten_shading(voxels, grid)
    return Volume(voxels, grid, volume.modality)


def channel_slices(
    slices: NDArray[np.intp], grid: Geometry, settings: Preprocessing, stretch: float = 1.0
) -> NDArray[np.intp]:
    """For each slice, the three that are its channels: one below, itself and one above."""
    gap = max(1, round(stretch * settings.neighbour_mm / grid.spacing[2])) if settings.neighbour_mm else 0
    return np.clip(slices[:, None] + np.array([-gap, 0, gap]), 0, grid.shape[0] - 1)


def resample(array: NDArray[np.generic], source: Geometry, target: Geometry) -> NDArray[np.float32]:
    """`array` interpolated linearly at the voxels of `target`; 0 outside it."""
    # Done between index spaces, where shear and reflection need no special case.
    to_source = np.linalg.inv(source.affine) @ target.affine
    transform = sitk.AffineTransform(to_source[:3, :3].ravel().tolist(), to_source[:3, 3].tolist())
    image = sitk.Resample(
        sitk.GetImageFromArray(array),
        size=[int(count) for count in target.shape[::-1]],
        transform=transform,
        interpolator=sitk.sitkLinear,
        outputPixelType=sitk.sitkFloat32,
    )
    return sitk.GetArrayFromImage(image)


def part_of(geometry: Geometry, box: Box) -> Geometry:
    affine = geometry.affine.copy()
    affine[:, 3] = geometry.affine @ (*corner(box)[::-1], 1)
    slices, rows, columns = (side.stop - side.start for side in box)
    return Geometry((slices, rows, columns), affine)


def within(outer: Box, inner: Box) -> Box:
    """`inner`, which counts from the corner of `outer`, in the indices that `outer` itself is in."""
    return tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(outer, inner, strict=True))


def corners(geometry: Geometry, margin: float = 0.0) -> NDArray[np.float64]:
    """The patient coordinates of the eight corner voxels, moved outwards by `margin` voxels; 4 by 8."""
    indices = product(*[(-margin, count - 1 + margin) for count in geometry.shape[::-1]], [1])
    return geometry.affine @ np.array(list(indices)).T


def gaussian_weights(at: NDArray[np.number], of: NDArray[np.number], sigma: float) -> NDArray[np.float32]:
    """The matrix that smooths values lying at the positions `of` onto the positions `at`."""
    weights = np.exp(-0.5 * ((at[:, None] - of) / sigma) ** 2)
    weights[weights < 1e-9] = 0  # Denormal numbers would slow every product.
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _bin(volume: Volume, settings: Preprocessing) -> Volume:
    """Average fine voxels in whole blocks, so that resampling does not alias, and window CT."""
    geometry = volume.geometry
    wanted = np.full(3, settings.pixel_mm)
    wanted[long_axis(geometry)] = settings.slice_mm
    sizes = np.array(geometry.shape[::-1])
    factors = np.clip((wanted / geometry.spacing + 0.3).astype(int), 1, sizes)
    columns, rows, slices = (-(-sizes // factors)).tolist()
    across, down, through = factors.tolist()
    low, high = settings.ct_window if volume.modality == "CT" else (0.0, 1e30)
    voxels = np.empty((slices, rows, columns), np.float32)
    for index in range(slices):
        slab = np.fmax(volume.voxels[index * through : (index + 1) * through], low)  # fmax drops NaN.
        np.minimum(slab, high, out=slab)
        plane = slab.mean(axis=0) if through > 1 else slab[0]
        voxels[index] = Image.fromarray(plane).reduce((across, down))
    if volume.modality == "CT":
        voxels -= low
        voxels /= high - low
    to_fine = np.diag([*factors, 1.0])
    to_fine[:3, 3] = (factors - 1) / 2
    return Volume(voxels, Geometry((slices, rows, columns), geometry.affine @ to_fine), volume.modality)


def long_axis(geometry: Geometry) -> int:
    """Which of column, row and slice runs most nearly from feet to head."""
    return int(np.argmax(np.abs(geometry.affine[2, :3]) / geometry.spacing))


def _axial_grid(geometry: Geometry, pixel_mm: float) -> Geometry:
    """A grid in the patient's axes that covers `geometry`. An axial scan keeps its own slice positions."""
    points = corners(geometry)[:3]
    extent = np.ptp(points, axis=1)
    if not (extent <= MAX_EXTENT_MM).all():
        size = " × ".join(f"{length:.0f}" for length in extent)
        raise InputError(f"The image spans {size} mm, more than a patient does. Check its voxel spacing.")
    steps = np.array([pixel_mm, pixel_mm, geometry.spacing[long_axis(geometry)]])
    counts = np.round(extent / steps).astype(int) + 1
    affine = np.diag([*steps, 1.0])
    affine[:3, 3] = points.mean(axis=1) - steps * (counts - 1) / 2
    columns, rows, slices = counts.tolist()
    return Geometry((slices, rows, columns), affine)


def _flatten_shading(voxels: NDArray[np.float32], grid: Geometry) -> None:
    """Divide MR by the level of the tissue around each voxel, which removes its scale and coil shading."""
    spacing = grid.spacing[::-1]
    strides = np.maximum(1, (6 / spacing).astype(int))
    sample = voxels[:: strides[0], :: strides[1], :: strides[2]]
    bright = float(np.percentile(sample, 99))
    if bright <= 0:
        voxels[:] = 0
        return
    tissue = sample > 0.08 * bright
    logarithm = np.log(np.where(tissue, sample / bright, 1))
    # A little weight everywhere lets the level far from any tissue fall back to the body's mean.
    weight = tissue + np.float32(0.01)
    weighted = logarithm + 0.01 * logarithm[tissue].mean()
    along, down, across = (
        gaussian_weights(np.arange(count), np.arange(0, count, stride), _SHADING_MM / step)
        for count, stride, step in zip(grid.shape, strides, spacing, strict=True)
    )
    above, below = (down @ np.tensordot(along, part, 1) @ across.T for part in (weighted, weight))
    voxels *= np.exp(-above / below) * np.float32(_MR_TISSUE_LEVEL / bright)
    np.minimum(voxels, _MR_CEILING, out=voxels)
