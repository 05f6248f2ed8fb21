"""A lesion cut out of its scan, its outline, and whether the scan is fine enough to show it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from hepacs.imaging.boxes import Box, bounding_box
from hepacs.imaging.resampling import within
from hepacs.imaging.volume import Geometry

MAX_SLICE_STEP_MM = 5.0
MAX_PIXEL_MM = 2.0


@dataclass(frozen=True, eq=False)
class Region:
    """The voxels `inside` a lesion, within `box` of the grid `geometry`."""

    inside: NDArray[np.bool_]
    box: Box
    geometry: Geometry

    @cached_property
    def volume_ml(self) -> float:
        return np.count_nonzero(self.inside) * self.geometry.voxel_ml

    @property
    def mean_diameter_mm(self) -> float:
        """The diameter of a sphere of the same volume."""
        return float(np.cbrt(6000 * self.volume_ml / np.pi))

    @property
    def steps(self) -> NDArray[np.float64]:
        """Its rows are the moves, in patient mm, to the next slice, row and column."""
        return self.geometry.affine[:3, 2::-1].T


def lesion_regions(lesion_map: NDArray[np.uint8], geometry: Geometry) -> dict[int, Region]:
    """Each lesion by its number."""
    around_all = bounding_box(lesion_map)
    if around_all is None:
        return {}
    regions = {}
    for number, found in enumerate(ndimage.find_objects(lesion_map[around_all]), start=1):
        if found is not None:
            box = within(around_all, found)
            regions[number] = Region(lesion_map[box] == number, box, geometry)
    return regions


def outline(inside: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Points on the edge of a 2D or 3D shape, as fractional indices: one between each voxel and the outside.

    Voxel centres make a round shape too small and voxel faces too large. So each point lies where the
    slightly smoothed shape falls to a half, though never so far in that a thin shape vanishes.
    """
    padded = np.pad(inside, 1)
    smooth = ndimage.uniform_filter(padded.astype(np.float32), 3, mode="constant")
    points = []
    for axis, step in enumerate(np.eye(inside.ndim, dtype=int)):
        before = np.argwhere(np.diff(padded, axis=axis))
        first, second = smooth[tuple(before.T)], smooth[tuple((before + step).T)]
        leaving = padded[tuple(before.T)]
        within, without = np.where(leaving, first, second), np.where(leaving, second, first)
        depth = np.clip((within - 0.5) / np.maximum(within - without, 1e-3), 0.15, 0.85)
        points.append(before - 1 + np.where(leaving, depth, 1 - depth)[:, None] * step)
    return np.concatenate(points)


def too_coarse(geometry: Geometry) -> str | None:
    """What is too coarse to show a lesion's border or to rule out satellites, if anything."""
    column, row, step = geometry.spacing.round(1).tolist()
    if step > MAX_SLICE_STEP_MM:
        return f"the slices are {step:g} mm apart, over {MAX_SLICE_STEP_MM:g} mm"
    if max(column, row) > MAX_PIXEL_MM:
        return f"the pixels are {max(column, row):g} mm wide, over {MAX_PIXEL_MM:g} mm"
    return None
