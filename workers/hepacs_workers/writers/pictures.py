"""Key slices with the outlines, turned the way radiologists view them."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from hepacs.domain.result import Lesion, Result
from hepacs.imaging.boxes import bounding_box, grown
from hepacs.imaging.volume import Segmentation, Volume
from hepacs.report import wording
from hepacs_workers.scan import Scan
from hepacs_workers.writers.views import View

Colour = tuple[int, int, int]

# Told apart with any common colour blindness.
LIVER_COLOUR = (86, 180, 233)
LESION_COLOUR = (255, 106, 40)
DOUBTFUL_COLOUR = (240, 228, 66)

SIDE = 520
"""Of a picture, in pixels."""
_COUNT = 3
_CT_WINDOW = (-70.0, 230.0)
_MARGIN_MM = 50.0
_CAPTION_HEIGHT = 34


@dataclass(frozen=True, eq=False)
class Picture:
    image: Image.Image
    caption: str
    slice_index: int | None
    """None for a reformat."""


def key_pictures(volume: Volume, segmentation: Segmentation, result: Result) -> list[Picture]:
    """Three square pictures at one scale: the main lesions first, then cuts across the slices."""
    labels = segmentation.mask.labels
    box = bounding_box(labels) or tuple(slice(0, size) for size in labels.shape)
    centre = np.array([(side.start + side.stop - 1) / 2 for side in box])
    extent = np.array([side.stop - side.start for side in box]) * volume.geometry.spacing[::-1]
    cuts = _cuts(result, labels, centre)
    views = [
        View(volume.geometry, axis, index, centre, extent.max() + _MARGIN_MM, SIDE) for axis, index, _ in cuts
    ]
    first = views[0].index
    window = _CT_WINDOW if volume.modality == "CT" else _mr_window(volume.voxels[first], labels[first] != 0)
    pictures = []
    for view, (axis, index, subject) in zip(views, cuts, strict=True):
        image = _in_grey(view, view.plane(volume.voxels), window)
        _draw_findings(image, view, segmentation, result)
        _draw_orientation(image, view)
        pictures.append(Picture(image, f"{subject}, {view.name}", None if axis else index))
    return pictures


def phase_pictures(scan: Scan, result: Result) -> list[Picture]:
    """The main lesion's slice in each registered phase. None where there is only the arterial one."""
    if len(scan.phases) < 2 or not result.lesions:
        return []
    lesion, geometry = wording.by_importance(result)[0], scan.volume.geometry
    line, (_, rows, columns) = lesion.long_axis, geometry.shape
    centre = np.array([line.slice_index, *np.mean([line.start, line.end], axis=0)[::-1]])
    view = View(geometry, 0, line.slice_index, centre, 1.3 * lesion.long_axis_mm + _MARGIN_MM, SIDE)
    one_slice = geometry.cut((slice(view.index, view.index + 1), slice(0, rows), slice(0, columns)))
    inside = view.covered_by(scan.segmentation.lesion_map[view.index] == lesion.number, 0.4)
    pictures = []
    for each in scan.phases:
        plane = np.nan_to_num(each.image_on(one_slice)[0], nan=_CT_WINDOW[0])
        liver = scan.segmentation.mask.labels[view.index] != 0
        image = _in_grey(
            view, plane, _CT_WINDOW if scan.volume.modality == "CT" else _mr_window(plane, liver)
        )
        _outline(image, inside, colour_of(lesion))
        name = wording.lesion_name(lesion, result.hcc_recorded)
        pictures.append(Picture(image, f"{name}, {each.phase}", None))
    return pictures


def overlay_picture(volume: Volume, segmentation: Segmentation, result: Result) -> Image.Image:
    """The report's key slices side by side, with their captions."""
    pictures = key_pictures(volume, segmentation, result)
    sheet = Image.new("RGB", (SIDE * len(pictures), SIDE + _CAPTION_HEIGHT))
    for place, picture in enumerate(pictures):
        sheet.paste(picture.image, (SIDE * place, 0))
        _write(ImageDraw.Draw(sheet), (SIDE * (place + 0.5), SIDE + _CAPTION_HEIGHT / 2), picture.caption)
    return sheet


def colour_of(lesion: Lesion) -> Colour:
    return DOUBTFUL_COLOUR if lesion.doubtful else LESION_COLOUR


def widest_slice(labels: NDArray[np.uint8]) -> int:
    return int(np.argmax([np.count_nonzero(plane) for plane in labels]))


def _cuts(
    result: Result, labels: NDArray[np.uint8], centre: NDArray[np.float64]
) -> list[tuple[int, int, str]]:
    """For each picture the array's axis, the index along it, and what it is meant to show."""
    lesions = wording.by_importance(result)
    cuts: dict[tuple[int, int], str] = {}
    for lesion in lesions:
        cuts.setdefault((0, lesion.long_axis.slice_index), wording.lesion_name(lesion, result.hcc_recorded))
    if lesions:
        line = lesions[0].long_axis
        column, row = np.mean([line.start, line.end], axis=0)
    else:
        cuts[0, widest_slice(labels)] = "Liver"
        _, row, column = centre
    subject = next(iter(cuts.values()))
    cuts |= {(1, round(row)): subject, (2, round(column)): subject}
    return [(axis, index, name) for (axis, index), name in cuts.items()][:_COUNT]


def _mr_window(plane: NDArray[np.float32], liver: NDArray[np.bool_]) -> tuple[float, float]:
    """Set by the liver, as fat and vessels beside it can be several times as bright."""
    low = float(np.percentile(plane[::4, ::4], 1))
    bright = float(np.percentile(plane[liver] if liver.any() else plane, 95))
    return low, low + max(1.4 * (bright - low), 1e-6)


def _in_grey(view: View, plane: NDArray, window: tuple[float, float]) -> Image.Image:
    low, high = window
    values = view.project(plane, outside=low)
    grey = np.clip((values - low) * (255 / (high - low)), 0, 255)
    return Image.fromarray(grey.astype(np.uint8)).convert("RGB")


def _draw_findings(image: Image.Image, view: View, segmentation: Segmentation, result: Result) -> None:
    _outline(image, view.covered_by(view.plane(segmentation.mask.labels) != 0, 0.5), LIVER_COLOUR)
    lesion_plane = np.ascontiguousarray(view.plane(segmentation.lesion_map))
    for lesion in result.lesions:
        if (region := lesion_plane == lesion.number).any():
            inside = view.covered_by(region, 0.4)
            _outline(image, inside, colour_of(lesion))
            _annotate(ImageDraw.Draw(image), view, lesion, inside)


def _draw_orientation(image: Image.Image, view: View) -> None:
    """The patient's sides, and a scale."""
    pen = ImageDraw.Draw(image)
    left, top = view.edge_letters
    _write(pen, (16, SIDE / 2), left)
    _write(pen, (SIDE / 2, 16), top)
    end = SIDE - 18
    start = end - 50 / view.pixel_mm
    pen.line([(start, end), (end, end)], fill="white", width=2)
    _write(pen, ((start + end) / 2, end - 15), "5 cm")


def _outline(image: Image.Image, inside: NDArray[np.bool_], colour: Colour) -> None:
    """Two pixels wide, and outside the region, so that it hides nothing of a small lesion."""
    if not (box := bounding_box(inside)):
        return
    rows, columns = grown(box, 2, inside.shape)
    around = inside[rows, columns].copy()
    for _ in range(2):
        padded = np.pad(around, 1)
        around |= padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:]
    image.paste(colour, (columns.start, rows.start), Image.fromarray(around & ~inside[rows, columns]))


def _annotate(pen: ImageDraw.ImageDraw, view: View, lesion: Lesion, inside: NDArray[np.bool_]) -> None:
    line = lesion.long_axis
    if line.axial and (view.axis, view.index) == (0, line.slice_index):
        ends = [
            view.locate(np.array([line.slice_index, row, column])) for column, row in (line.start, line.end)
        ]
        pen.line(ends, fill="white", width=1)
    if box := bounding_box(inside):
        rows, columns = box
        label = f"{lesion.number}?" if lesion.doubtful else str(lesion.number)
        _write(pen, ((columns.start + columns.stop) / 2, rows.start - 15), label, colour_of(lesion))


def _write(
    pen: ImageDraw.ImageDraw, at: tuple[float, float], text: str, colour: Colour = (255, 255, 255)
) -> None:
    pen.text(at, text, fill=colour, font=_font(), anchor="mm", stroke_width=2, stroke_fill="black")


@cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(23)
