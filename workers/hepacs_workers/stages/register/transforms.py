"""Looking into another phase from the arterial one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from hepacs.domain.result import Phase, Registration
from hepacs.imaging.resampling import resample
from hepacs.imaging.volume import Geometry, Volume
from hepacs_workers.stages.phases import MultiphaseStudy, volume_of


@dataclass(frozen=True, eq=False)
class Displacement:
    """How far each point of the arterial phase has moved in another phase."""

    mm: NDArray[np.float32]
    """Along the patient's x, y and z, each on `grid`."""
    grid: Geometry

    def voxels_in(self, other: Geometry, part: Geometry) -> NDArray[np.float32]:
        """For each voxel of `part` of the arterial phase, its slice, row and column in `other`."""
        to_other = np.linalg.inv(other.affine)
        nodes = np.indices(self.grid.shape)[::-1]
        moved = np.tensordot(self.grid.affine[:3, :3], nodes, 1) + self.mm
        start = to_other @ self.grid.affine[:, 3]
        indices = np.tensordot(to_other[:3, :3], moved, 1) + start[:3, None, None, None]
        return np.stack([resample(each.astype(np.float32), self.grid, part) for each in indices[::-1]])


@dataclass(frozen=True, eq=False)
class PhaseTransform:
    registration: Registration
    displacement: Displacement | None
    """None if the registration failed."""


@dataclass(frozen=True, eq=False)
class AlignedPhase:
    phase: Phase
    volume: Volume
    displacement: Displacement | None
    """None for the arterial phase itself."""

    def image_on(self, part: Geometry) -> NDArray[np.float32]:
        """Its values on a part of the arterial grid, and NaN where it was not scanned."""
        voxels, own = self.volume.voxels, self.volume.geometry
        if self.displacement is None:
            return resample(voxels, own, part)
        places = self.displacement.voxels_in(own, part)
        values: NDArray[np.float32] = ndimage.map_coordinates(voxels, places, order=1, mode="nearest")
        values[~is_within(places, own)] = np.nan
        return values


def labels_on(
    labels: NDArray[np.uint8], own: Geometry, moved: Displacement, part: Geometry
) -> NDArray[np.uint8]:
    """Another phase's labels on a part of the arterial grid."""
    places = moved.voxels_in(own, part)
    nearest = np.ravel_multi_index(tuple(np.rint(places).astype(np.int32)), own.shape, mode="clip")
    found: NDArray[np.uint8] = labels.take(nearest) * is_within(places, own)
    return found


def is_within(places: NDArray[np.float32], geometry: Geometry) -> NDArray[np.bool_]:
    ends = np.reshape(geometry.shape, (3, 1, 1, 1)).astype(np.float32) - 0.5
    return np.asarray(((places >= -0.5) & (places <= ends)).all(axis=0))


def aligned_phases(study: MultiphaseStudy, transforms: Sequence[PhaseTransform]) -> list[AlignedPhase]:
    """The arterial phase and those that were registered to it, in their order in time."""
    moved = {each.registration.phase: each.displacement for each in transforms if each.displacement}
    phases = (phase for phase in Phase if phase is Phase.ARTERIAL or phase in moved)
    return [AlignedPhase(phase, volume_of(study.stacks[phase]), moved.get(phase)) for phase in phases]
