"""Laying one plane of a voxel array onto a square picture, true to scale and the right way up."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hepacs.imaging import large_arrays
from hepacs.imaging.boxes import bounding_box
from hepacs.imaging.volume import Geometry

# By the patient axis that a plane faces: its name, and the directions (LPS) of the picture's right and down.
_PLANES = (
    ("sagittal", (0, 1, 0), (0, 0, -1), "AH"),
    ("coronal", (1, 0, 0), (0, 0, -1), "RH"),
    ("axial", (1, 0, 0), (0, 1, 0), "RA"),
)
_STRAIGHT = np.cos(np.radians(15))


@dataclass(frozen=True, eq=False)
class View:
    geometry: Geometry
    axis: int
    index: int
    centre: NDArray[np.float64]
    """The array index that comes to lie in the picture's middle."""
    width_mm: float
    side: int

    @property
    def pixel_mm(self) -> float:
        return self.width_mm / self.side

    @property
    def name(self) -> str:
        plane = _PLANES[self._facing][0]
        if abs(self._normal[self._facing]) < _STRAIGHT:
            plane = f"oblique {plane}"
        return f"{plane} reformat" if self.axis else plane

    @property
    def edge_letters(self) -> tuple[str, str]:
        """The patient's sides at the left and at the top."""
        left, top = tuple(_PLANES[self._facing][3])
        return left, top

    def plane(self, array: NDArray[np.generic]) -> NDArray[np.generic]:
        if self.axis == 0:
            return array[self.index]
        return np.concatenate(
            [array[slab].take(self.index, self.axis) for slab in large_arrays.slabs(array.shape)]
        )

    def project(self, plane: NDArray[np.generic], outside: float = 0) -> NDArray[np.float32]:
        """A plane of the array, as the picture shows it."""
        return self._sampled(plane, outside, np.zeros(2, int), np.full(2, self.side))

    def covered_by(self, region: NDArray[np.bool_], share: float) -> NDArray[np.bool_]:
        """The same as `project(region) > share`, for which only the pixels near the region are sampled."""
        covered = np.zeros((self.side, self.side), bool)
        if box := bounding_box(region):
            corners = np.array(list(itertools.product(*((side.start - 1, side.stop) for side in box))))
            places = (corners - self.centre[self._in_plane]) @ self._to_picture.T + self.side / 2
            start, end = np.clip([places.min(axis=0), places.max(axis=0) + 1], 0, self.side).astype(int)
            covered[start[1] : end[1], start[0] : end[0]] = self._sampled(region, 0, start, end) > share
        return covered

    def locate(self, voxel: NDArray[np.float64]) -> tuple[float, float]:
        """Where an array index lies in the picture."""
        x, y = self._to_picture @ (voxel - self.centre)[self._in_plane] + self.side / 2
        return float(x), float(y)

    def _sampled(
        self, plane: NDArray[np.generic], outside: float, start: NDArray[np.int64], end: NDArray[np.int64]
    ) -> NDArray[np.float32]:
        """The part of the picture between two corners, each given as pixels right and down."""
        to_plane = np.linalg.inv(self._to_picture)
        # Pillow counts from the corner of the first pixel, and takes columns first.
        offset = self.centre[self._in_plane] + 0.5 + to_plane @ (start - self.side / 2)
        coefficients = np.column_stack([to_plane, offset])[::-1].ravel().tolist()
        image = Image.fromarray(np.ascontiguousarray(plane, dtype=np.float32))
        size = tuple((end - start).tolist())
        return np.asarray(
            image.transform(
                size, Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR, fillcolor=outside
            )
        )

    @cached_property
    def _in_plane(self) -> list[int]:
        return [axis for axis in range(3) if axis != self.axis]

    @cached_property
    def _steps(self) -> NDArray[np.float64]:
        """As columns, the step in patient space along each of the plane's two axes."""
        return self.geometry.affine[:3, 2::-1][:, self._in_plane]

    @cached_property
    def _normal(self) -> NDArray[np.float64]:
        normal = np.cross(*self._steps.T)
        return np.asarray(normal / np.linalg.norm(normal))

    @cached_property
    def _facing(self) -> int:
        return int(np.abs(self._normal).argmax())

    @cached_property
    def _to_picture(self) -> NDArray[np.float64]:
        """From steps along the plane's axes to pixels right and down."""
        _, right, down, _ = _PLANES[self._facing]
        across = right - self._normal * (self._normal @ right)
        across /= np.linalg.norm(across)
        below = np.cross(self._normal, across)
        below *= np.sign(below @ down)
        return np.asarray(np.stack([across, below]) @ self._steps / self.pixel_mm)
