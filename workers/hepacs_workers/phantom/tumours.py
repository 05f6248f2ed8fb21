"""The phantom's tumour, and its satellites."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hepacs.imaging.volume import Geometry
from hepacs_workers.phantom.tissues import Tissue

Look = Literal["bright", "mosaic", "necrotic", "dark", "irregular"]
MAX_TUMOUR_MM = 100
_CENTRE = np.array([-80.0, -4.0, 16.0])
_SATELLITE_MM = 12


def add_tumours(
    tissues: NDArray[np.uint8],
    geometry: Geometry,
    *,
    long_axis_mm: float,
    look: Look,
    satellites: int,
    mottle: NDArray[np.float32],
) -> None:
    """Paints over `tissues`, in the right lobe. `mottle` is smooth noise of unit spread."""
    radius = long_axis_mm / 2
    box, depth = _ball(geometry, _CENTRE, radius)
    if look == "irregular":
        depth += 0.16 * mottle[box]
    inside, region = depth < 1, tissues[box]
    region[inside] = Tissue.POOR_TUMOUR if look == "dark" else Tissue.TUMOUR
    if look in ("mosaic", "irregular"):
        region[(depth < 0.85) & (mottle[box] > 0.4)] = Tissue.POOR_TUMOUR
    if look == "necrotic":
        region[depth + 0.1 * mottle[box] < 0.72] = Tissue.POOR_TUMOUR
        region[depth + 0.1 * mottle[box] < 0.5] = Tissue.NECROSIS
    for angle in np.radians(-65 + 145 * np.arange(satellites)):
        centre = _CENTRE + (radius + _SATELLITE_MM) * np.array([np.cos(angle), np.sin(angle), 0])
        box, depth = _ball(geometry, centre, _SATELLITE_MM / 2)
        tissues[box][depth < 1] = Tissue.POOR_TUMOUR if look == "dark" else Tissue.TUMOUR


def _ball(
    geometry: Geometry, centre: NDArray[np.float64], radius: float
) -> tuple[tuple[slice, ...], NDArray[np.float64]]:
    """A box around a slightly oval mass, and in it the distance from the centre, which is 1 at its border."""
    box, offsets = [], []
    for axis, size, share in zip((2, 1, 0), geometry.shape, (0.92, 1, 0.9), strict=True):
        offset = geometry.affine[axis, 3] + geometry.spacing[axis] * np.arange(size) - centre[axis]
        box.append(slice(*np.searchsorted(offset, (-1.6 * radius, 1.6 * radius))))
        offsets.append(offset[box[-1]] / (radius * share))
    z, y, x = np.ix_(*offsets)
    return tuple(box), np.sqrt(z**2 + y**2 + x**2)
