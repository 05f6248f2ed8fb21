"""Right-angled grids for scans from a tilted gantry. PyRadiomics's definitions know only a spacing."""

import itertools

import numpy as np
from scipy import ndimage

from hepacs.imaging.boxes import grown
from hepacs.imaging.volume import Geometry
from hepacs_workers.radiomics.patch import Patch

_NEGLIGIBLE_COSINE = 1e-3
_MARGIN_MM = 25


def without_shear(source: Patch, whole_image: bool) -> Patch:
    """`source` with each slice moved within its own plane, so that the slices stack along their normal."""
    geometry = source.geometry
    directions = geometry.affine[:3, :3] / geometry.spacing
    if np.abs(directions.T @ directions - np.eye(3)).max() < _NEGLIGIBLE_COSINE:
        return source
    if not whole_image:
        source = source.cut(grown(source.box, _MARGIN_MM / geometry.spacing[::-1], geometry.shape))
    axes, triangle = np.linalg.qr(geometry.affine[:3, :3])
    to_old = np.linalg.solve(triangle, np.diag(triangle.diagonal()))[::-1, ::-1]
    corners = np.array(list(itertools.product(*((0, size - 1) for size in source.voxels.shape))))
    reach = np.linalg.solve(to_old, corners.T).round(6)
    first = np.floor(reach.min(axis=1))
    slices, rows, columns = (np.ceil(reach.max(axis=1)) - first + 1).astype(int).tolist()
    voxels = np.empty((slices, rows, columns), np.result_type(source.voxels, np.float32))
    region = np.zeros(voxels.shape, bool)
    in_plane = to_old[1:, 1:]
    for plane in range(slices):
        offset = to_old[1:] @ (plane, *first[1:])
        ndimage.affine_transform(source.voxels[plane], in_plane, offset, output=voxels[plane], mode="nearest")
        if source.region[plane].any():
            ndimage.affine_transform(
                source.region[plane], in_plane, offset, output=region[plane], order=0, mode="grid-constant"
            )
    affine = source.geometry.affine.copy()
    affine[:3, :3] = axes * triangle.diagonal()
    affine[:3, 3] += affine[:3, :3] @ first[::-1]
    return Patch(voxels, region, Geometry((slices, rows, columns), affine))
