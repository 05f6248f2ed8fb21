"""From a scan to what the network sees. Training and inference both come through here."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field

from hepacs.domain.errors import InputError
from hepacs.domain.result import Value
from hepacs.imaging import large_arrays
from hepacs.imaging.resampling import (
    along_axes,
    corners,
    gaussian_weights,
    linear_weights,
    long_axis,
    resample,
)
from hepacs.imaging.volume import Geometry, Volume
from hepacs_workers.stages.segment.levelling import LEAST_GAIN, Levelling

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
    levelling: Levelling | None = Field(default=None, description="Of CT. Without it, the window is fixed.")


def prepare(volume: Volume, settings: Preprocessing) -> Volume:
    """The scan as true axial slices in the patient's axes, with air at 0 and soft tissue near 0.5.

    A CT that is to be levelled runs on above 1, until its `Correction` cuts it to the window.
    """
    binned = _bin(volume, settings)
    grid = axial_grid(binned.geometry, settings.pixel_mm)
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
    ceiling = low + (high - low) / LEAST_GAIN if settings.levelling else high
    voxels = np.empty((slices, rows, columns), np.float32)
    for index in range(slices):
        slab = np.fmax(volume.voxels[index * through : (index + 1) * through], low)  # fmax drops NaN.
        np.minimum(slab, ceiling, out=slab)
        plane = slab.mean(axis=0) if through > 1 else slab[0]
        voxels[index] = Image.fromarray(plane).reduce((across, down))
        large_arrays.release_pages()
    if volume.modality == "CT":
        voxels -= low
        voxels /= high - low
    to_fine = np.diag([*factors, 1.0])
    to_fine[:3, 3] = (factors - 1) / 2
    return Volume(voxels, Geometry((slices, rows, columns), geometry.affine @ to_fine), volume.modality)


def axial_grid(geometry: Geometry, pixel_mm: float) -> Geometry:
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
    coarse = [np.arange(count) for count in sample.shape]
    smoothing = [
        gaussian_weights(at, _SHADING_MM / step) for at, step in zip(coarse, spacing * strides, strict=True)
    ]
    level = along_axes(weighted, smoothing) / along_axes(weight, smoothing)
    enlarging = [
        linear_weights(np.minimum(np.arange(count) / stride, at[-1]), len(at))
        for count, stride, at in zip(grid.shape, strides, coarse, strict=True)
    ]
    voxels *= along_axes(np.exp(-level) * np.float32(_MR_TISSUE_LEVEL / bright), enlarging)
    np.minimum(voxels, _MR_CEILING, out=voxels)
