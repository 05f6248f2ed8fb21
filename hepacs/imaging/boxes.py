"""Rectangular parts of a voxel array."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Box = tuple[slice, ...]


def bounding_box(array: NDArray[np.generic]) -> Box | None:
    """The smallest box around what is not zero, or None if all is."""
    box: list[slice] = []
    for axis in range(array.ndim):
        others = tuple(other for other in range(array.ndim) if other != axis)
        filled = np.flatnonzero(array[tuple(box)].any(axis=others))
        if not filled.size:
            return None
        box.append(slice(int(filled[0]), int(filled[-1]) + 1))
    return tuple(box)


def areas_along(array: NDArray[np.generic], axis: int) -> NDArray[np.intp]:
    """How many voxels are not zero at each index of `axis`."""
    return np.array([np.count_nonzero(plane) for plane in np.moveaxis(array, axis, 0)], np.intp)


def grown(box: Box, margin: ArrayLike, shape: tuple[int, ...]) -> Box:
    """`box` with `margin` more voxels on each side, as far as an array of `shape` reaches."""
    margins = np.broadcast_to(np.ceil(margin).astype(int), len(box)).tolist()
    return tuple(
        slice(max(side.start - extra, 0), min(side.stop + extra, size))
        for side, extra, size in zip(box, margins, shape, strict=True)
    )


def corner(box: Box) -> NDArray[np.int64]:
    """The index of the box's first voxel."""
    return np.array([side.start for side in box])
