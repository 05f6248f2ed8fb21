"""A scan as nnU-Net's network sees it, and the way back.

A spline resampling is one matrix for each axis. So any window is computed from the scan when it is needed,
and the resampled scan, which may be gigabytes, never exists.
"""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from nibabel import orientations
from numpy.typing import NDArray
from scipy import ndimage

from hepacs.domain.errors import InputError
from hepacs.imaging.boxes import Box, bounding_box, grown
from hepacs.imaging.dicom.limits import MAX_VOXELS
from hepacs.imaging.resampling import along_axes, within
from hepacs.imaging.volume import Geometry, Volume
from hepacs_workers.stages.segment.nnunet.settings import Interpolation, NnUnetSettings

Scalar = TypeVar("Scalar", bound=np.generic)
Matrices = list[NDArray[np.float32]]

_NEGLIGIBLE_WEIGHT = 1e-5


class NetworkInput:
    """Of a scan and, if it is known, its liver on the same grid."""

    def __init__(self, volume: Volume, liver: NDArray[np.uint8] | None, settings: NnUnetSettings) -> None:
        self._normalisation = settings.normalisation
        self._flips, self._order = _axes(volume.geometry, settings)
        self.scan_spacing = volume.geometry.spacing[::-1][self._order]
        self._crop: Box = tuple(slice(0, volume.geometry.shape[axis]) for axis in self._order)
        if liver is not None and settings.crop_margin_mm is not None:
            box = bounding_box(self.view(liver)) or self._crop
            self._crop = grown(box, settings.crop_margin_mm // self.scan_spacing, self.view(liver).shape)
        if not_zero := bounding_box(self.view(volume.voxels)):
            self._crop = within(self._crop, not_zero)
        self._voxels = self.view(volume.voxels)
        self._fit_normalisation()

        sizes, spacing = self._voxels.shape, np.array((self.scan_spacing[0], *settings.spacing)[-3:])
        self.shape = tuple(np.maximum(np.rint(self.scan_spacing / spacing * sizes), 1).astype(int).tolist())
        if math.prod(self.shape) > 4 * MAX_VOXELS:
            raise InputError(
                "The image is larger than a patient at the model's spacing. Check its voxel size."
            )
        self._forward = _matrices(sizes, self.shape, self.scan_spacing, spacing, settings.image_interpolation)
        self.backward = _matrices(self.shape, sizes, spacing, self.scan_spacing, settings.logit_interpolation)

    def view(self, array: NDArray[Scalar]) -> NDArray[Scalar]:
        """An array on the scan's grid, turned and cropped for the network. It shares `array`'s memory."""
        return np.flip(array, self._flips).transpose(self._order)[self._crop]

    def nearest(self, array: NDArray[Scalar], box: Box) -> NDArray[Scalar]:
        """An array on the scan's grid, at the network's voxels in `box`."""
        indices = [matrix[side].argmax(axis=1) for matrix, side in zip(self._forward, box, strict=True)]
        return self.view(array)[np.ix_(*indices)]

    def __getitem__(self, box: Box) -> NDArray[np.float32]:
        """The normalised values at the network's voxels in `box`."""
        source, matrices = needed_for(self._forward, box)
        values = np.clip(self._voxels[source], *self._window, order="C")
        values -= self._centre
        values /= self._scale
        if self._outside is not None:
            values[self._outside[source]] = 0
        # A cubic spline overshoots at edges, which nnU-Net cuts off.
        return along_axes(values, matrices).clip(*(self._window - self._centre) / self._scale)

    def _fit_normalisation(self) -> None:
        voxels, settings = self._voxels, self._normalisation
        self._window = np.array([voxels.min(), voxels.max()])
        self._outside: NDArray[np.bool_] | None = None
        centre, scale = 0.0, 1.0
        if settings.scheme == "CTNormalization":
            self._window = self._window.clip(*settings.window)
            centre, scale = settings.mean, settings.deviation
        elif settings.scheme == "RescaleTo01Normalization":
            centre, scale = self._window[0], np.ptp(self._window)
        elif settings.scheme == "ZScoreNormalization":
            if settings.within_body and voxels.any():
                self._outside = ~ndimage.binary_fill_holes(voxels != 0)
                voxels = voxels[~self._outside]
            centre, scale = float(voxels.mean(dtype=float)), float(voxels.std())
        self._centre, self._scale = np.float32(centre), np.float32(max(scale, 1e-8))


def needed_for(matrices: Matrices, box: Box) -> tuple[Box, Matrices]:
    """The box of the input from which `box` of the output is computed, and the matrices between the two."""
    rows = [matrix[side] for matrix, side in zip(matrices, box, strict=True)]
    filled = [np.flatnonzero(each.any(axis=0)) for each in rows]
    source = tuple(slice(int(each[0]), int(each[-1]) + 1) for each in filled)
    return source, [each[:, side] for each, side in zip(rows, source, strict=True)]


def _axes(geometry: Geometry, settings: NnUnetSettings) -> tuple[tuple[int, ...], list[int]]:
    """The axes of the scan's array to flip, and the order in which the network then takes them."""
    stored = orientations.io_orientation(np.diag([-1, -1, 1, 1]) @ geometry.affine)
    turn = orientations.ornt_transform(stored, orientations.axcodes2ornt(settings.orientation or "RAS"))
    # nibabel counts axes from the fastest, and arrays here from the slowest.
    flips = tuple(2 - axis for axis in range(3) if settings.orientation and turn[axis, 1] < 0)
    order = 2 - np.argsort(turn[:, 0])[::-1]
    return flips, order[list(settings.transpose)].tolist()


def _matrices(
    sizes: Sequence[int],
    new_sizes: Sequence[int],
    spacing: NDArray[np.float64],
    new_spacing: NDArray[np.float64],
    interpolation: Interpolation,
) -> Matrices:
    thick = _thick_axis(spacing, new_spacing, interpolation)
    matrices = []
    for axis, (size, new_size) in enumerate(zip(sizes, new_sizes, strict=True)):
        order = interpolation.order_z if axis == thick else interpolation.order
        matrix = ndimage.zoom(np.eye(size), (new_size / size, 1), order=order, mode="nearest", grid_mode=True)
        matrices.append(np.where(np.abs(matrix) > _NEGLIGIBLE_WEIGHT, matrix, 0).astype(np.float32))
    return matrices


def _thick_axis(
    spacing: NDArray[np.float64], new: NDArray[np.float64], settings: Interpolation
) -> int | None:
    """The one axis, if any, that is so much coarser than the others that it has its own interpolation."""
    for each in (spacing, new):
        is_coarse = each.max() / each.min() > settings.separate_z_anisotropy_threshold
        if is_coarse if settings.force_separate_z is None else settings.force_separate_z:
            return int(each.argmax()) if (each == each.max()).sum() == 1 else None
    return None
