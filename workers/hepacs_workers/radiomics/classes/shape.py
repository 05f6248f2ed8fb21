"""Size and form of the region, from its voxels and from the marching-cubes mesh around them."""

import itertools
from functools import cache

import numpy as np
from numpy.typing import NDArray
from skimage.measure import marching_cubes

from hepacs_workers.radiomics.compiled import kernel

NAMES = (
    *("Elongation", "Flatness", "LeastAxisLength", "MajorAxisLength", "Maximum2DDiameterColumn"),
    *("Maximum2DDiameterRow", "Maximum2DDiameterSlice", "Maximum3DDiameter", "MeshVolume"),
    *("MinorAxisLength", "Sphericity", "SurfaceArea", "SurfaceVolumeRatio", "VoxelVolume"),
)

_CORNERS = list(itertools.product((0, 1), repeat=3))


def shape_features(inside: NDArray[np.bool_], spacing: NDArray[np.float64]) -> dict[str, float]:
    """`spacing` is in the order of the array's axes."""
    padded = np.pad(inside, 1)
    area, volume = _mesh_area_and_volume(padded, spacing)
    in_slice, in_row, in_column, overall = _diameters(padded, spacing)
    least, minor, major = 4 * np.sqrt(np.maximum(np.linalg.eigvalsh(_covariance(inside, spacing)), 0))
    sphericity = np.cbrt(36 * np.pi * volume**2) / area
    return {
        "Compactness1": volume / (area**1.5 * np.sqrt(np.pi)),
        "Compactness2": sphericity**3,
        "Elongation": minor / major,
        "Flatness": least / major,
        "LeastAxisLength": least,
        "MajorAxisLength": major,
        # PyRadiomics names these two the other way round: its "Column" lies in the plane of one row.
        "Maximum2DDiameterColumn": in_row,
        "Maximum2DDiameterRow": in_column,
        "Maximum2DDiameterSlice": in_slice,
        "Maximum3DDiameter": overall,
        "MeshVolume": volume,
        "MinorAxisLength": minor,
        "SphericalDisproportion": 1 / sphericity,
        "Sphericity": sphericity,
        "SurfaceArea": area,
        "SurfaceVolumeRatio": area / volume,
        "VoxelVolume": np.count_nonzero(inside) * spacing.prod(),
    }


@cache
def _triangles() -> NDArray[np.float64]:
    """[cube, triangle, vertex, axis] for each of the 256 ways to fill a cube's corners; unused ones are 0.

    These are Lorensen and Cline's, except that a cube whose corner (1, 1, 0) is filled takes its
    complement's triangles, turned over, as in PyRadiomics.
    """
    triangles = np.zeros((256, 5, 3, 3))
    for cube in range(1, 255):
        filled = (cube >> np.arange(8) & 1).reshape(2, 2, 2)
        if not filled[1, 1, 0]:
            vertices, faces, *_ = marching_cubes(filled.T, 0.5, method="lorensen")
            triangles[cube, : len(faces)] = vertices[faces][..., ::-1]
            triangles[255 - cube] = triangles[cube, :, ::-1]
    return triangles


def _mesh_area_and_volume(padded: NDArray[np.bool_], spacing: NDArray[np.float64]) -> tuple[float, float]:
    cubes = np.zeros([size - 1 for size in padded.shape], np.uint8)
    for bit, corner in enumerate(_CORNERS):
        at = tuple(slice(start, start + size) for start, size in zip(corner, cubes.shape, strict=True))
        cubes += padded[at].view(np.uint8) * np.uint8(1 << bit)
    places = np.flatnonzero((cubes != 0) & (cubes != 255))
    kinds = cubes.ravel()[places]
    counts = np.bincount(kinds, minlength=256)
    origins = np.column_stack(
        [np.bincount(kinds, along, 256) for along in np.unravel_index(places, cubes.shape)]
    )
    first, second, third = np.moveaxis(_triangles() * spacing, 2, 0)
    normals = np.cross(second - first, third - first)
    # Each triangle spans a tetrahedron with the origin, whose volume is linear in its cube's position.
    volume = counts @ (first * normals).sum(axis=(1, 2)) + np.vdot(origins * spacing, normals.sum(axis=1))
    return counts @ np.linalg.norm(normals, axis=2).sum(axis=1) / 2, volume / 6


def _diameters(padded: NDArray[np.bool_], spacing: NDArray[np.float64]) -> list[float]:
    """The mesh's longest chord within a plane across each axis, and overall."""
    # The mesh's vertices lie midway between a voxel and the outside, so twice their indices are whole.
    doubled = np.concatenate(
        [2 * np.argwhere(np.diff(padded, axis=axis)) + step for axis, step in enumerate(np.eye(3, dtype=int))]
    )
    # A vertex that lies between two others cannot end a longest chord.
    outermost = np.array([_ends_a_line(doubled, axis) for axis in range(3)])
    diameters = []
    for axis in range(3):
        ends = doubled[np.delete(outermost, axis, axis=0).all(axis=0)]
        diameters.append(_longest_chord(ends * spacing / 2, ends[:, axis]))
    ends = doubled[outermost.all(axis=0)]
    return [*diameters, _longest_chord(ends * spacing / 2, np.zeros(len(ends), np.int64))]


def _ends_a_line(points: NDArray[np.int64], axis: int) -> NDArray[np.bool_]:
    along, (first, second) = points[:, axis], np.delete(points, axis, axis=1).T
    line = first * (second.max() + 1) + second
    low, high = np.full(line.max() + 1, along.max()), np.zeros(line.max() + 1, np.int64)
    np.minimum.at(low, line, along)
    np.maximum.at(high, line, along)
    return (along == low[line]) | (along == high[line])


def _longest_chord(points: NDArray[np.float64], planes: NDArray[np.int64]) -> float:
    radii = np.linalg.norm(points - (points.min(axis=0) + points.max(axis=0)) / 2, axis=1)
    order = np.lexsort((-radii, planes))
    return _farthest_pair(points[order], planes[order], radii[order])


@kernel
def _farthest_pair(
    points: NDArray[np.float64], planes: NDArray[np.int64], radii: NDArray[np.float64]
) -> float:
    """Points come plane by plane, outermost first, and no chord is longer than its ends' radii together."""
    square = longest = 0.0
    for one in range(len(points)):
        for other in range(one + 1, len(points)):
            if planes[other] != planes[one] or radii[one] + radii[other] <= longest:
                break
            chord = 0.0
            for axis in range(3):
                step = points[one, axis] - points[other, axis]
                chord += step * step
            if chord > square:
                square, longest = chord, np.sqrt(chord)
    return longest


def _covariance(inside: NDArray[np.bool_], spacing: NDArray[np.float64]) -> NDArray[np.float64]:
    """Of the voxels' positions, from the region's three projections."""
    covariance = np.empty((3, 3))
    for summed in range(3):
        one, other = (axis for axis in range(3) if axis != summed)
        shares = inside.sum(axis=summed, dtype=np.uint16) / np.count_nonzero(inside)
        centred = []
        for axis, marginal in ((one, shares.sum(axis=1)), (other, shares.sum(axis=0))):
            positions = np.arange(len(marginal)) * spacing[axis]
            centred.append(positions - marginal @ positions)
            covariance[axis, axis] = marginal @ centred[-1] ** 2
        covariance[one, other] = covariance[other, one] = centred[0] @ shares @ centred[1]
    return covariance
