"""The loops over voxels that fill the texture matrices.

The caller allocates, and the kernels use nothing but loops and indexing, which keeps compiling short.
Indices are unsigned where it matters, to spare the test for a negative one.
"""

import numpy as np
from numpy.typing import NDArray

from hepacs_workers.radiomics.compiled import kernel

Places = NDArray[np.uint32]
Levels = NDArray[np.uint16]


@kernel
def put_in_bins(
    values: NDArray[np.float64],
    edges: NDArray[np.float64],
    voxels: Places,
    levels: Levels,
    histogram: NDArray,
) -> None:
    """Gives each voxel the number of the last edge that it reaches."""
    last = len(edges) - 1
    scale = last / (edges[last] - edges[0]) if edges[last] > edges[0] else 0.0
    for index in range(len(values)):
        value = values[index]
        found = int((value - edges[0]) * scale)
        found = 0 if found < 0 else last if found > last else found
        while found < last and value >= edges[found + 1]:
            found += 1
        while found > 0 and value < edges[found]:
            found -= 1
        levels[voxels[index]] = found + 1
        histogram[found] += 1


@kernel
def scan_neighbours(
    levels: Levels,
    voxels: Places,
    offsets: Places,
    scratch: NDArray[np.uint16],
    like_before: NDArray[np.uint16],
    dependences: NDArray[np.int64],
    differences: NDArray[np.float64],
) -> None:
    """Works through stretches that fit the processor's cache, one direction at a time, so loops vectorise."""
    total, present, like = scratch[0], scratch[1], scratch[2]
    end = voxels[-1] + 1
    index = 0
    while index < len(voxels):
        start = np.int64(voxels[index])
        length = len(total) if start + len(total) < end else np.int64(end - start)
        centre, bits = levels[start:], like_before[start:]
        for at in range(length):
            total[at] = present[at] = like[at] = 0
        for direction in range(len(offsets)):
            before, after = levels[start - offsets[direction] :], levels[start + offsets[direction] :]
            bit = np.uint16(1 << direction)
            for at in range(length):
                own, back, ahead = centre[at], before[at], after[at]
                total[at] += back + ahead
                present[at] += (back != 0) + (ahead != 0)
                like[at] += (back == own) + (ahead == own)
                bits[at] |= bit * (back == own)
        while index < len(voxels) and voxels[index] < start + length:
            place = np.uint64(voxels[index] - start)
            level = centre[place]
            row = np.uint64(level - 1)
            dependences[row, like[place]] += 1
            if present[place]:
                differences[row] += abs(level - total[place] / present[place])
            index += 1


@kernel
def count_run_steps(
    levels: Levels,
    voxels: Places,
    offset: np.uint32,
    position: NDArray[np.uint16],
    reached: NDArray[np.int32],
) -> None:
    """Counts the voxels by their position in their run, which is the runs that reach each length."""
    for voxel in voxels:
        before = np.uint64(voxel - offset)
        level = levels[voxel]
        step = np.uint16((position[before] + 1) * (levels[before] == level))
        position[voxel] = step
        reached[step, np.uint64(level - 1)] += 1


@kernel
def join_zones(
    like_before: NDArray[np.uint16],
    voxels: Places,
    offsets: Places,
    touching: NDArray[np.uint16],
    lowest_bit: NDArray[np.uint8],
    parent: NDArray[np.int32],
) -> None:
    """Union-find. Afterwards one voxel of each zone holds the zone's size, negated."""
    for voxel in voxels:
        bits = np.int64(like_before[voxel])
        root = np.int64(voxel)
        parent[voxel] = -1
        while bits:
            direction = lowest_bit[bits]
            # Like neighbours that touch this one are in its zone already.
            bits &= ~np.int64(touching[direction])
            neighbour = np.int64(voxel) - np.int64(offsets[direction])
            other = neighbour
            while parent[other] >= 0:
                other = parent[other]
            if other != neighbour:
                parent[neighbour] = other
            if other != root:
                if parent[other] <= parent[root]:
                    root, other = other, root
                parent[root] += parent[other]
                parent[other] = root


@kernel
def count_pairs(levels: Levels, voxels: Places, offset: np.uint32, pairs: NDArray[np.int64]) -> None:
    for voxel in voxels:
        pairs[levels[voxel], levels[np.uint64(voxel + offset)]] += 1
