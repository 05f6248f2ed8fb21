"""A result's slices as pictures, with its mask laid over them."""

import io
import zlib
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from pydantic import BaseModel, Field
from scipy import ndimage

from hepacs.domain.result import Result
from hepacs.imaging.boxes import bounding_box, grown
from hepacs.imaging.dicom.frames import Frame
from hepacs.imaging.dicom.pixels import load_frames
from hepacs.store.tables import StoredResult
from hepacs.system.durable import make_folder, write_durably
from hepacs_service.console.state import ConsoleState
from hepacs_workers.jobs.stored_scan import stored_mask, stored_scan
from hepacs_workers.writers import overlay_picture
from hepacs_workers.writers.pictures import DOUBTFUL_COLOUR, LESION_COLOUR, LIVER_COLOUR, Colour, widest_slice
from hepacs_workers.writers.views import View


class Window(BaseModel):
    name: str
    level: float
    width: float


class Slices(BaseModel):
    count: int = Field(description="Slices are numbered from 1.")
    widest: int = Field(description="The slice with the most liver.")
    left: str = Field(description="The patient's side at the picture's left: R for right, A for anterior.")
    top: str = Field(description="The same at its top: A, or H for head.")
    windows: list[Window] = Field(description="The first is the default.")


class Look(BaseModel):
    level: float | None = Field(default=None, ge=-1e12, le=1e12)
    width: float | None = Field(default=None, ge=1e-6, le=1e12)
    opacity: float = Field(default=0.8, ge=0, le=1, description="Of the mask.")


_SIDE, _LINE = 640, 2  # in pixels
_CT_WINDOWS = [
    Window(name="Liver", level=80, width=300),
    Window(name="Narrow", level=90, width=150),
    Window(name="Abdomen", level=50, width=400),
    Window(name="Bone", level=400, width=1800),
]
_LIVER_TINT, _LESION_TINT = 0.12, 0.3
_FONT = ImageFont.load_default(22)


@dataclass(frozen=True)
class _Opened:
    """No pixels are held: a slice is read when it is shown. The mask takes a few kB a slice."""

    slices: Slices
    view: View
    frames: list[Frame]
    packed_masks: list[bytes]
    doubtful: frozenset[int]


@lru_cache(maxsize=6)
def _open(console: ConsoleState, result_id: int, folder: str) -> _Opened:
    """`folder` tells the result from an erased one whose id it has got."""
    with console.database.read() as session:
        stack, segmentation = stored_mask(session, session.get_one(StoredResult, result_id), console.settings)
    geometry, labels = stack.geometry, segmentation.mask.labels
    shape, start = np.array(geometry.shape), widest_slice(labels)
    view = View(geometry, 0, start, (shape - 1) / 2, float((shape * geometry.spacing[::-1])[1:].max()), _SIDE)
    slices = Slices(
        count=geometry.shape[0],
        widest=start + 1,
        left=view.edge_letters[0],
        top=view.edge_letters[1],
        windows=_CT_WINDOWS if stack.modality == "CT" else _mr_windows(stack.frames[start]),
    )
    planes = zip(labels, segmentation.lesion_map, strict=True)
    packed = [zlib.compress(np.stack(pair).tobytes(), 1) for pair in planes]
    return _Opened(slices, view, list(stack.frames), packed, segmentation.doubtful)


def _mr_windows(frame: Frame) -> list[Window]:
    low, high = (float(end) for end in np.percentile(load_frames([frame]), [1, 99.7]))
    width = max(high - low, 1e-3)
    return [
        Window(name="Whole range", level=low + width / 2, width=width),
        Window(name="Narrow", level=low + width / 2, width=width / 2),
    ]


def describe(console: ConsoleState, result_id: int, folder: str) -> Slices:
    return _open(console, result_id, folder).slices


def picture(console: ConsoleState, result_id: int, folder: str, number: int, look: Look) -> bytes | None:
    """A PNG, or None if there is no such slice."""
    opened = _open(console, result_id, folder)
    if not 1 <= number <= opened.slices.count:
        return None
    view, usual = replace(opened.view, index=number - 1), opened.slices.windows[0]
    values = load_frames([opened.frames[view.index]])[0]
    level, width = usual.level if look.level is None else look.level, look.width or usual.width
    grey = (view.project(values, float(values.min())) - level) / width + 0.5
    plain = Image.fromarray((grey.clip(0, 1) * 255).astype(np.uint8)).convert("RGB")
    masks = np.frombuffer(zlib.decompress(opened.packed_masks[view.index]), np.uint8)
    labels, lesions = masks.reshape(2, *values.shape)
    shown = Image.blend(plain, _marked(plain, view, labels, lesions, opened.doubtful), look.opacity)
    # Pillow tries every filter on every row, which takes twice as long and saves nothing on a scan.
    return bytes(imagecodecs.png_encode(np.asarray(shown), level=1, filter=imagecodecs.PNG.FILTER.NONE))


def _marked(
    plain: Image.Image,
    view: View,
    labels: NDArray[np.uint8],
    lesions: NDArray[np.uint8],
    doubtful: frozenset[int],
) -> Image.Image:
    image = plain.copy()
    _paint(image, view.covered_by(labels != 0, 0.5), LIVER_COLOUR, _LIVER_TINT)
    for number in np.unique(lesions[lesions != 0]).tolist():
        inside = view.covered_by(lesions == number, 0.4)
        colour = DOUBTFUL_COLOUR if number in doubtful else LESION_COLOUR
        if top := _paint(image, inside, colour, _LESION_TINT):
            name = f"{number}{'?' * (number in doubtful)}"
            ImageDraw.Draw(image).text(top, name, colour, _FONT, "mb", stroke_width=2, stroke_fill="black")
    return image


def _paint(
    image: Image.Image, inside: NDArray[np.bool_], colour: Colour, tint: float
) -> tuple[int, int] | None:
    """Tint a region and draw a line around it. Gives the middle of its top, if it is in the picture."""
    if not (box := bounding_box(inside)):
        return None
    rows, columns = grown(box, _LINE, inside.shape)
    near = inside[rows, columns]
    cover = np.where(near, 255 * tint, 255 * ndimage.binary_dilation(near, iterations=_LINE))
    image.paste(colour, (columns.start, rows.start), Image.fromarray(cover.astype(np.uint8)))
    return (columns.start + columns.stop) // 2, rows.start - _LINE


def write_key_slices(console: ConsoleState, result_id: int, target: Path) -> None:
    """The report's three pictures, small enough for a list."""
    with console.database.read() as session:
        stored = session.get_one(StoredResult, result_id)
        scan, result = stored_scan(session, stored, console.settings), Result.model_validate(stored.document)
    content = io.BytesIO()
    sheet = overlay_picture(scan.volume, scan.segmentation, result)
    sheet.crop((0, 0, sheet.width, sheet.width // 3)).reduce(2).save(content, "JPEG", quality=88)
    make_folder(target.parent)
    write_durably(target, content.getvalue())
