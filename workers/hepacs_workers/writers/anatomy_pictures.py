"""The liver in 3D for the printed page: its segments, and its lesions and veins with the proposed cut."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from hepacs.domain import couinaud
from hepacs.domain.result import Result
from hepacs_workers.stages.anatomy import Anatomy
from hepacs_workers.writers.pictures import DOUBTFUL_COLOUR, LESION_COLOUR, SIDE, Colour, Picture
from hepacs_workers.writers.surfaces import REMOVED_COLOUR, SEGMENT_COLOURS, VEIN_COLOUR

REMNANT_COLOUR = (160, 205, 235)
_INK = (23, 34, 46)
_LIGHT = np.array([-0.4, -0.3, 0.87])
"""From above and from the viewer's left: along the rows, along the columns, and out of the picture."""
_LEAST_LABELLED_VOXELS = 60


class _Direction(NamedTuple):
    name: str
    turn: Callable[[NDArray], NDArray]
    """To an array indexed by depth, row and column."""
    top: str


_FRONT = _Direction("from the front", lambda array: array.transpose(1, 0, 2)[:, ::-1], "H")
_BELOW = _Direction("from below", lambda array: array, "A")


class _Layer(NamedTuple):
    """A structure's nearest surface. Each array has the picture's size."""

    cover: NDArray[np.float32]
    depth: NDArray[np.float32]
    light: NDArray[np.float32]


def anatomy_pictures(
    anatomy: Anatomy, result: Result, removed: NDArray[np.bool_] | None
) -> tuple[list[Picture], list[tuple[str, Colour]]]:
    """The pictures, which are at one scale, and their legend."""
    span = max(anatomy.grid.shape)
    counted = np.isin(anatomy.lesion_map, anatomy.facts.counted)
    within = {
        ("Veins", VEIN_COLOUR): anatomy.veins > 0,
        ("Lesion", LESION_COLOUR): counted,
        ("Doubtful lesion", DOUBTFUL_COLOUR): (anatomy.lesion_map > 0) & ~counted,
    }
    solids = {key: _smooth(region, 0.7) for key, region in within.items() if region.any()}
    liver, cut = _smooth(anatomy.inside, 1.3), None if removed is None else _smooth(removed, 1.0)
    pictures = []
    for direction in (_FRONT, _BELOW):
        surface = _layer(direction.turn(liver), span)
        if result.segments and direction is _FRONT:
            pictures.append(_segments(anatomy, surface, span))
        pixels = _over(np.full((SIDE, SIDE, 3), 255.0), surface, REMNANT_COLOUR, 0.75)
        removal = None if cut is None else _layer(direction.turn(cut), span)
        pixels = _over(pixels, removal, REMOVED_COLOUR, 0.9) if removal else pixels
        nearest = np.full((SIDE, SIDE), np.inf)
        for (_, colour), solid in solids.items():
            layer = _layer(direction.turn(solid), span)
            is_seen = layer.depth < nearest
            pixels = _over(pixels, layer._replace(cover=layer.cover * is_seen), colour, 0.9)
            nearest = np.where(is_seen & (layer.cover > 0.5), layer.depth, nearest)
        if removal:
            shape = removal.cover > 0.5
            pixels[shape & ~ndimage.binary_erosion(shape, iterations=2)] = _INK
        subject = "Proposed resection" if removal else "Liver"
        pictures.append(Picture(_oriented(pixels, direction), f"{subject}, {direction.name}", None))
    parts = (
        [("Liver", REMNANT_COLOUR)]
        if cut is None
        else [("Remnant", REMNANT_COLOUR), ("Removed", REMOVED_COLOUR)]
    )
    return pictures, [*parts, *solids]


def _smooth(region: NDArray[np.bool_], voxels: float) -> NDArray[np.float32]:
    """Each voxel's opacity. Thin veins must not be smoothed away, so it is half at a third."""
    blurred = ndimage.gaussian_filter(region.astype(np.float32), voxels, truncate=2.5)
    return np.asarray(np.clip(3 * blurred - 0.5, 0, 1))


def _enlarged(plane: NDArray[np.floating], span: int) -> NDArray[np.float32]:
    """Centred in a square of `span` voxels, in the picture's pixels."""
    square = np.pad(plane, [((span - size) // 2, (span - size + 1) // 2) for size in plane.shape], "edge")
    return np.asarray(
        Image.fromarray(square.astype(np.float32)).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    )


def _layer(opacity: NDArray[np.float32], span: int) -> _Layer:
    cover = opacity.max(axis=0)
    # A ray is stopped gradually, so the depth falls between voxels and the surface shows no steps.
    reached = np.maximum.accumulate(opacity, axis=0)
    depth = (1 - reached / np.maximum(cover, 1e-6)).sum(axis=0)
    seen = (cover > 0.05).astype(np.float32)
    depth = ndimage.gaussian_filter(depth * seen, 0.8) / np.maximum(ndimage.gaussian_filter(seen, 0.8), 1e-6)
    normals = np.stack([*np.gradient(depth), np.ones_like(depth)])
    light = 0.55 + 0.5 * np.clip(np.tensordot(_LIGHT, normals, 1) / np.linalg.norm(normals, axis=0), 0, 1)
    edge = np.clip(4 * _enlarged(cover, span) - 1.5, 0, 1)
    return _Layer(edge, _enlarged(depth, span), _enlarged(light, span))


def _over(pixels: NDArray, layer: _Layer, colour: Colour | NDArray, opacity: float) -> NDArray:
    return np.asarray(
        pixels + (opacity * layer.cover)[..., None] * (layer.light[..., None] * colour - pixels)
    )


def _segments(anatomy: Anatomy, surface: _Layer, span: int) -> Picture:
    inside, territories = _FRONT.turn(anatomy.inside), _FRONT.turn(anatomy.territories)
    first = np.take_along_axis(territories, inside.argmax(axis=0)[None], 0)[0] * inside.any(axis=0)
    shares = [_enlarged(ndimage.gaussian_filter((first == each) * 1.0, 1), span) for each in range(1, 9)]
    shown = np.argmax(shares, axis=0)
    image = _oriented(
        _over(np.full((SIDE, SIDE, 3), 255.0), surface, np.array(SEGMENT_COLOURS)[shown], 1), _FRONT
    )
    for index, numeral in enumerate(couinaud.NUMERALS):
        if np.count_nonzero(first == index + 1) >= _LEAST_LABELLED_VOXELS:
            room = ndimage.distance_transform_cdt(((shown == index) & (surface.cover > 0.5))[::4, ::4])
            row, column = np.unravel_index(room.argmax(), room.shape)
            _write(image, numeral, (4 * int(column), 4 * int(row)), 30)
    return Picture(image, f"Couinaud segments, {_FRONT.name}", None)


def _oriented(pixels: NDArray, direction: _Direction) -> Image.Image:
    image = Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8))
    for letter, place in (("R", (14, 60)), ("L", (SIDE - 14, 60)), (direction.top, (SIDE // 2, 16))):
        _write(image, letter, place, 22)
    return image


def _write(image: Image.Image, text: str, place: tuple[int, int], size: int) -> None:
    ImageDraw.Draw(image).text(place, text, _INK, ImageFont.load_default(size), anchor="mm")
