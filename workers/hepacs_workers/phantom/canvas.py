"""Drawing solids, given in millimetres, into a stack of axial label images."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw
from scipy.interpolate import CubicSpline, PchipInterpolator

from hepacs.imaging.volume import Geometry

Points = NDArray[np.float64]
_TURN = np.linspace(0, 2 * np.pi, 24, endpoint=False)
CIRCLE = np.stack([np.cos(_TURN), np.sin(_TURN)], axis=1)


class LabelCanvas:
    """Later solids cover earlier ones. All are bent by one smooth warp, which makes each body its own."""

    def __init__(self, geometry: Geometry, warp: NDArray[np.float64]) -> None:
        slices, rows, columns = geometry.shape
        self._geometry, self._warp = geometry, warp
        self._images = [Image.new("L", (columns, rows)) for _ in range(slices)]
        self._pens = [ImageDraw.Draw(image) for image in self._images]
        self._spacing = geometry.spacing
        self.heights = geometry.affine[2, 3] + self._spacing[2] * np.arange(slices)

    def labels(self) -> NDArray[np.uint8]:
        return np.stack([np.asarray(image) for image in self._images])

    def between(self, low: float, high: float) -> Iterator[tuple[int, float]]:
        """The slices in a range, with their heights."""
        return ((index, z) for index, z in enumerate(self.heights.tolist()) if low <= z <= high)

    def polygon(self, tissue: int, index: int, outline: Points) -> None:
        waves = np.sin(outline[:, ::-1] / 55 + self.heights[index] / 90 + self._warp[0])
        bent = outline * (1 + 0.03 * self._warp[1]) + 3 * waves
        pixels = (bent - self._geometry.affine[:2, 3]) / self._spacing[:2] + 0.5
        self._pens[index].polygon(pixels.ravel().tolist(), fill=int(tissue))

    def ellipse(
        self, tissue: int, index: int, centre: ArrayLike, radii: ArrayLike, degrees: float = 0
    ) -> None:
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        self.polygon(tissue, index, (CIRCLE * radii) @ np.array([[cos, sin], [-sin, cos]]) + centre)

    def ellipsoid(
        self, tissue: int, centre: Sequence[float], radii: Sequence[float], degrees: float = 0
    ) -> None:
        for index, z in self.between(centre[2] - radii[2], centre[2] + radii[2]):
            share = np.sqrt(max(1 - ((z - centre[2]) / radii[2]) ** 2, 0))
            self.ellipse(tissue, index, centre[:2], np.multiply(radii[:2], share), degrees)

    def loft(self, tissue: int, outlines: Mapping[int, ArrayLike]) -> None:
        """A solid through closed outlines at several heights, each with the same number of points."""
        heights = sorted(outlines)
        corners = np.array([np.reshape(outlines[z], (-1, 2)) for z in heights], float)
        count = corners.shape[1]
        closed = CubicSpline(np.arange(count + 1), corners[:, [*range(count), 0]], axis=1, bc_type="periodic")
        outline_at = PchipInterpolator(heights, closed(np.arange(0, count, 0.2)))
        for index, z in self.between(heights[0], heights[-1]):
            self.polygon(tissue, index, outline_at(z))

    def tube(self, tissue: int, *path: Sequence[float]) -> None:
        """A vessel along a smooth curve through points (x, y, z, radius)."""
        points = np.array(path, float)
        along = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(points[:, :3], axis=0), axis=1))])
        curve = PchipInterpolator(along, points)(np.arange(0, along[-1], max(points[:, 3].mean(), 2)))
        for x, y, z, radius in curve.tolist():
            self.ellipsoid(tissue, (x, y, z), (radius, radius, max(radius, 0.6 * self._spacing[2])))


def oval(x: float, y: float, width: float, depth: float, points: int, squareness: float = 2) -> Points:
    """An outline that starts on the patient's right and passes the front first, as every loft's does."""
    turn = np.linspace(np.pi, 3 * np.pi, points, endpoint=False)
    unit = np.stack([np.cos(turn), np.sin(turn)], axis=1)
    return np.sign(unit) * np.abs(unit) ** (2 / squareness) * (width, depth) + (x, y)
