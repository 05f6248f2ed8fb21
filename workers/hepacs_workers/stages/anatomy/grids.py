"""The grids that segments and veins are found on, and what the networks are shown. Training uses the same."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from hepacs.domain.errors import InputError
from hepacs.imaging import large_arrays
from hepacs.imaging.boxes import bounding_box
from hepacs.imaging.resampling import corners, resample
from hepacs.imaging.volume import LIVER, TUMOUR, Geometry, Mask, Volume

VOXEL_MM = 2.0
SHAPE_VOXELS = (32, 48, 48)
"""The liver is stretched to fill these, whatever its size."""
_BORDER_VOXELS = 3
_AVERAGED_MM = 1.5
_LARGEST_LIVER_MM = 500
_LEAST_VEIN_CONTRAST_HU = 12.0


@dataclass(frozen=True, eq=False)
class Organ:
    """A liver in cubic voxels along the patient's axes. Each array is the share of a voxel that is filled."""

    grid: Geometry
    liver: NDArray[np.float32]
    """With its lesions."""
    lesions: NDArray[np.float32]

    @classmethod
    def of(cls, mask: Mask) -> "Organ":
        """Raises InputError for a mask with no liver, or one that no liver could fill."""
        if (box := bounding_box(mask.labels)) is None:
            raise InputError("no liver is outlined")
        labels, source = mask.labels[box], mask.geometry.cut(box)
        reach = corners(source, 0.5)[:3]
        if np.ptp(reach, axis=1).max() > _LARGEST_LIVER_MM:
            raise InputError(f"the liver's outline spans more than {_LARGEST_LIVER_MM} mm")
        sizes = np.ceil(np.ptp(reach, axis=1) / VOXEL_MM / 8 + _BORDER_VOXELS / 4).astype(int) * 8
        affine = np.diag([VOXEL_MM] * 3 + [1.0])
        affine[:3, 3] = reach.mean(axis=1) - VOXEL_MM * (sizes - 1) / 2
        grid = Geometry((int(sizes[2]), int(sizes[1]), int(sizes[0])), affine)
        liver, lesions = (resample((labels >= at).view(np.uint8), source, grid) for at in (LIVER, TUMOUR))
        if not (liver >= 0.5).any():
            raise InputError("the liver's outline is too thin")
        return cls(grid, liver, lesions)

    def shape_grid(self) -> Geometry:
        """The grid of SHAPE_VOXELS whose corner voxels lie just outside the liver's box."""
        box = bounding_box(self.liver >= 0.5)
        assert box is not None
        first, last = np.array([(side.start - 1, side.stop) for side in box[::-1]], float).T
        stretch = np.diag([*((last - first) / (np.array(SHAPE_VOXELS[::-1]) - 1)), 1.0])
        stretch[:3, 3] = first
        return Geometry(SHAPE_VOXELS, self.grid.affine @ stretch)


def nearest(labels: NDArray[np.uint8], source: Geometry, target: Geometry) -> NDArray[np.uint8]:
    """A label map at the voxels of `target`; 0 outside it."""
    to_source = (np.linalg.inv(source.affine) @ target.affine)[np.ix_([2, 1, 0, 3], [2, 1, 0, 3])]
    if np.allclose(to_source[:3, :3], np.diag(to_source.diagonal()[:3]), atol=1e-6):
        # The grids are parallel, as for most scans, and indexing is twenty times as fast.
        labels = np.pad(labels, 1)
        for axis, size in enumerate(target.shape):
            # A little over a half, so that a tie falls the same way in any part of a grid.
            places = np.floor(to_source[axis, 3] + to_source[axis, axis] * np.arange(size) + 1.500001)
            labels = labels.take(places.astype(int), axis, mode="clip")
        return labels
    moved: NDArray[np.uint8] = ndimage.affine_transform(
        labels, to_source, output_shape=target.shape, order=0, mode="grid-constant"
    )
    return moved


def shape_channels(
    liver: NDArray[np.float32], lesions: NDArray[np.float32], veins: NDArray[np.float32]
) -> NDArray[np.float32]:
    """What the network of segments sees: the three maps, which have SHAPE_VOXELS, and each voxel's place."""
    places = np.meshgrid(*(np.linspace(-1, 1, size, dtype=np.float32) for size in liver.shape), indexing="ij")
    return np.stack([liver, lesions, veins, *places])


def vein_channels(organ: Organ, image: Volume) -> NDArray[np.float32]:
    """What the network of veins sees: the image and the liver, on the organ's grid.

    The parenchyma is at 0 and its brightest vessels near 1, whatever the scanner and the dose of contrast.
    Lesions are levelled, so that one that enhances is not taken for a vein.
    """
    image = coarsened(image)
    values = resample(image.voxels, image.geometry, organ.grid)
    parenchyma = (organ.liver > 0.9) & (organ.lesions < 0.1)
    if not parenchyma.any():
        raise InputError("the liver has no parenchyma")
    if image.modality == "MR":
        values = _without_shading(values, parenchyma)
    level, bright = np.percentile(values[parenchyma], [50, 98])
    least = _LEAST_VEIN_CONTRAST_HU if image.modality == "CT" else 0.05
    levelled = np.clip((values - level) / max(bright - level, least), -2, 2) * (1 - organ.lesions)
    return np.stack([levelled, organ.liver - organ.lesions]).astype(np.float32)


def _without_shading(values: NDArray[np.float32], parenchyma: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Divided by the quadratic that fits the parenchyma best: a coil's shading exceeds a vein's contrast."""
    axes = [np.linspace(-1, 1, size) for size in values.shape]
    powers = [each for each in product(range(3), repeat=3) if sum(each) <= 2]
    sample = tuple(index[::11] for index in np.nonzero(parenchyma))
    places = np.column_stack([axis[index] for axis, index in zip(axes, sample, strict=True)])
    terms = np.prod(places[:, None] ** np.array(powers), axis=2)
    coefficients = np.zeros((3, 3, 3))
    coefficients[tuple(np.array(powers).T)] = np.linalg.lstsq(terms, values[sample])[0]
    shading = np.polynomial.polynomial.polygrid3d(axes[0], axes[1], axes[2], coefficients)
    return (values / np.maximum(shading, max(0.2 * values[sample].mean(), 1e-6))).astype(np.float32)


def coarsened(image: Volume) -> Volume:
    """Fine pixels averaged to about 1.5 mm. Sampling them every 2 mm would keep all their noise."""
    across, down = (max(round(_AVERAGED_MM / step), 1) for step in image.geometry.spacing[:2])
    slices, rows, columns = image.voxels.shape
    rows, columns = rows // down, columns // across
    if across == down == 1 or not rows * columns:
        return image
    blocks = np.diag([across, down, 1, 1.0])
    blocks[:2, 3] = (across - 1) / 2, (down - 1) / 2
    voxels = large_arrays.zeros((slices, rows, columns), np.float32)
    for slab, *_ in large_arrays.slabs(image.voxels.shape):
        for row, column in product(range(down), range(across)):
            voxels[slab] += image.voxels[slab, row::down, column::across][:, :rows, :columns]
        voxels[slab] /= down * across
    grid = Geometry((slices, rows, columns), image.geometry.affine @ blocks)
    return Volume(voxels, grid, image.modality)
