"""How wide and how visible a lesion's edge is in the image.

A network's mask is smoother than the lesion and may lie a few millimetres off, so it only says where to
look. At each place a blurred step is fitted to the intensities across the edge, free in position and width.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

from hepacs.imaging.boxes import corner, grown
from hepacs.imaging.volume import LIVER, Segmentation, Volume
from hepacs_workers.stages.measure.region import Region, outline

MIN_CONTRAST_TO_NOISE = 2.0

_REACH_MM = 10.0
_ALONG_EDGE_MM = np.linspace(-2.5, 2.5, 7)
_OFFSETS_MM = np.arange(-4, 4.1, 0.5)
_WIDTHS_MM = np.geomspace(1, 20, 19)
_TEN_TO_NINETY = 2 * special.ndtri(0.9)
_SLICES, _PLACES_A_SLICE, _MIN_PLACES = 9, 48, 24


@dataclass(frozen=True, eq=False)
class Edge:
    """Where the lesion meets liver: the 10–90% width of each step, and its height in noise SDs."""

    width_mm: NDArray[np.float64]
    contrast_to_noise: NDArray[np.float64]

    @property
    def visible(self) -> NDArray[np.bool_]:
        return self.contrast_to_noise >= MIN_CONTRAST_TO_NOISE

    @property
    def is_faint(self) -> bool:
        return bool(self.visible.mean() < 0.5)


def read_edge(volume: Volume, segmentation: Segmentation, region: Region) -> Edge | None:
    """None where too little of the lesion's edge lies against liver."""
    across = np.arange(-min(_REACH_MM, 0.4 * region.mean_diameter_mm), _REACH_MM + 0.01, 0.5)
    outside = across > 3
    pixel_mm = region.geometry.spacing[1::-1]
    window = grown(region.box[1:], (_REACH_MM + 5) / pixel_mm, region.geometry.shape[1:])
    before = corner(region.box)[1:] - corner(window)
    strips = []
    for plane in _middle_slices(region):
        at = (region.box[0].start + plane, *window)
        image = volume.voxels[at]
        after = np.array(image.shape) - before - region.inside.shape[1:]
        inside = np.pad(region.inside[plane], np.column_stack([before, after]))
        liver = segmentation.mask.labels[at] == LIVER
        liver |= np.isin(segmentation.lesion_map[at], list(segmentation.doubtful))
        samples = _sample_points(ndimage.binary_fill_holes(inside), pixel_mm, across)
        in_liver = ndimage.map_coordinates(liver, samples[..., outside], order=0).all(axis=(1, 2))
        strips.append(ndimage.map_coordinates(image, samples[:, in_liver], float, order=1, mode="nearest"))
    values = np.concatenate(strips)
    if len(values) < _MIN_PLACES:
        return None
    width, height = _fit_steps(values.mean(axis=1), across)
    return Edge(width, height / _noise(values[..., outside]))


def _noise(liver: NDArray[np.float64]) -> float:
    """The SD of patches about 2 mm square, so that it does not grow as the pixels shrink."""
    # Differences along the edge hold the noise, but neither the step nor the coil's shading.
    differences = ndimage.uniform_filter1d(liver[:, -2:].mean(axis=1) - liver[:, :2].mean(axis=1), 4)
    deviation = np.median(np.abs(differences)) / (np.sqrt(2) * special.ndtri(0.75))
    return float(max(deviation, 1e-4 * np.abs(liver).max(), 1e-12))


def _middle_slices(region: Region) -> list[int]:
    """Slices through the middle 60% of the volume; nearer the poles a slice cuts the edge at a slant."""
    share = np.cumsum(np.count_nonzero(region.inside, axis=(1, 2)))
    return np.unique(np.searchsorted(share, share[-1] * np.linspace(0.2, 0.8, _SLICES))).tolist()


def _sample_points(
    inside: NDArray[np.bool_], pixel_mm: NDArray[np.float64], across: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Indices [row or column, place, along the edge, across it] of strips that cross the outline outwards."""
    places = outline(inside)
    places = places[np.argsort(np.arctan2(*(places - places.mean(axis=0)).T))]
    places = places[:: -(-len(places) // _PLACES_A_SLICE)].T
    smooth = ndimage.gaussian_filter(inside.astype(np.float32), 2.5 / pixel_mm)
    normal = -np.array([ndimage.map_coordinates(s, places, order=1) for s in np.gradient(smooth, *pixel_mm)])
    normal /= np.maximum(np.hypot(*normal), 1e-12)
    tangent = np.array([-normal[1], normal[0]])
    moves = normal[..., None, None] * across + tangent[..., None, None] * _ALONG_EDGE_MM[:, None]
    return places[..., None, None] + moves / pixel_mm[:, None, None, None]


def _fit_steps(
    profiles: NDArray[np.float64], across: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The width of the blurred step that fits each profile best, and how far it rises or falls in view."""
    offsets, widths = (grid.ravel() for grid in np.meshgrid(_OFFSETS_MM, _WIDTHS_MM))
    steps = special.ndtr((across - offsets[:, None]) * _TEN_TO_NINETY / widths[:, None])
    steps -= steps.mean(axis=1, keepdims=True)
    steps /= np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1e-6)
    match = np.abs((profiles - profiles.mean(axis=1, keepdims=True)) @ steps.T)
    best = match.argmax(axis=1)
    return widths[best], match.max(axis=1) * np.ptp(steps, axis=1)[best]
