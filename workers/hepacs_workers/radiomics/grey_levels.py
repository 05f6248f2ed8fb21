"""An image's values in the region, put into bins."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hepacs_workers.radiomics import kernels
from hepacs_workers.radiomics.lattice import Lattice
from hepacs_workers.radiomics.settings import Options


@dataclass(frozen=True, eq=False)
class GreyLevels:
    lattice: Lattice
    levels: NDArray[np.uint16]
    """Each place's level, from 1; 0 outside the region."""
    histogram: NDArray[np.int64]
    """The number of voxels of each level, with level 1 first."""

    @classmethod
    def of(
        cls, values: NDArray, low: np.generic, high: np.generic, lattice: Lattice, options: Options
    ) -> "GreyLevels":
        edges = _bin_edges(np.array([low, high]), options).astype(np.float64)
        levels, histogram = np.zeros(lattice.size, np.uint16), np.zeros(len(edges), np.int64)
        kernels.put_in_bins(values.astype(np.float64, copy=False), edges, lattice.voxels, levels, histogram)
        return cls(lattice, levels, np.trim_zeros(histogram, "b"))

    @cached_property
    def neighbourhoods(self) -> tuple[NDArray[np.uint16], NDArray[np.int64], NDArray[np.float64]]:
        """Three things from one look at each voxel's neighbours.

        For each place, a bit for each direction in which the voxel before it has its level. For each level,
        the voxels by their number of like neighbours, and the summed distance from their neighbours' mean.
        """
        like_before = np.zeros(self.lattice.size, np.uint16)
        dependences = np.zeros((len(self.histogram), 27), np.int64)
        differences = np.zeros(len(self.histogram))
        scratch = np.empty((3, 4096), np.uint16)
        kernels.scan_neighbours(
            self.levels,
            self.lattice.voxels,
            self.lattice.offsets,
            scratch,
            like_before,
            dependences,
            differences,
        )
        return like_before, dependences, differences


def _bin_edges(ends: NDArray, options: Options) -> NDArray:
    """Edges in the precision of the image, as PyRadiomics has them: voxels do lie exactly on them."""
    low, high = ends if ends.dtype.kind == "f" else ends.astype(np.float64)
    if options.binCount is None:
        return np.arange(low - low % options.binWidth, high + 2 * options.binWidth, options.binWidth)
    if low == high:
        low, high = low - 0.5, high + 0.5
    edges = np.linspace(low, high, options.binCount + 1, dtype=low.dtype)
    return edges[:-1]
