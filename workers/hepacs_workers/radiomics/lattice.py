"""The region as a flat array with a rim of zeros, where a neighbour is a fixed distance back or ahead."""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# One of each two opposite neighbours. Those along an axis come first: they touch most of the others.
_STEPS = np.array(
    sorted(
        (step for step in itertools.product((-1, 0, 1), repeat=3) if step > (0, 0, 0)),
        key=lambda step: (np.abs(step).sum(), -step[0], -step[1]),
    )
)


@dataclass(frozen=True, eq=False)
class Lattice:
    size: int
    longest_side: int
    voxels: NDArray[np.uint32]
    """The places of the region's voxels, in order."""
    offsets: NDArray[np.uint32]
    """The distance to the next voxel in each direction."""
    touching: NDArray[np.uint16]
    """For each direction, a bit for every direction whose neighbour touches its own."""
    has_pairs: NDArray[np.bool_]
    """For each direction, whether any two of the region's voxels are neighbours in it."""
    has_lines: NDArray[np.bool_]
    """For each direction, whether any two lie on one line, however far apart."""

    @classmethod
    def of(cls, inside: NDArray[np.bool_], flat_axis: int | None) -> "Lattice":
        """With a `flat_axis`, voxels have no neighbours along it."""
        steps = _STEPS if flat_axis is None else _STEPS[_STEPS[:, flat_axis] == 0]
        padded = np.pad(inside, 1)
        flat = padded.ravel()
        offsets = steps @ (padded.shape[1] * padded.shape[2], padded.shape[2], 1)
        touching = (np.abs(steps[:, None] - steps).max(axis=2) <= 1) @ (1 << np.arange(len(steps)))
        has_pairs = [(flat[offset:] & flat[:-offset]).any() for offset in offsets]
        has_lines = [
            pairs or _share_a_line(inside, step) for pairs, step in zip(has_pairs, steps, strict=True)
        ]
        return cls(
            flat.size,
            max(inside.shape),
            np.flatnonzero(flat).astype(np.uint32),
            offsets.astype(np.uint32),
            touching.astype(np.uint16),
            np.array(has_pairs),
            np.array(has_lines),
        )


def _share_a_line(inside: NDArray[np.bool_], step: NDArray[np.int64]) -> bool:
    points = np.argwhere(inside)
    feet = points - points[:, step.argmax(), None] * step
    return len(np.unique(feet, axis=0)) < len(points)
