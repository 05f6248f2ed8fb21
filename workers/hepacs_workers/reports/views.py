"""Laying one plane of a voxel array onto a square picture, true to scale and the right way up."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hepacs_workers.volume import Geometry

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
        return np.moveaxis(array, self.axis, 0)[self.index]

    def project(self, plane: NDArray[np.generic], outside: float = 0) -> NDArray[np.float32]:
        """A plane of the array, as the picture shows it."""
        to_plane = np.linalg.inv(self._to_picture)
        # Pillow counts from the corner of the first pixel, and takes columns first.
        offset = self.centre[self._in_plane] + 0.5 - to_plane @ [self.side / 2, self.side / 2]
        coefficients = np.column_stack([to_plane, offset])[::-1].ravel().tolist()
        image = Image.fromarray(np.ascontiguousarray(plane, dtype=np.float32))
        size = (self.side, self.side)
        return np.asarray(
            image.transform(
                size, Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR, fillcolor=outside
            )
        )

    def locate(self, voxel: NDArray[np.float64]) -> tuple[float, float]:
        """Where an array index lies in the picture."""
        x, y = self._to_picture @ (voxel - self.centre)[self._in_plane] + self.side / 2
        return float(x), float(y)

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
