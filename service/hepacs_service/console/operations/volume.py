"""A result's images and outlines, in the form in which the browser holds them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from hepacs.domain.errors import InputError
from hepacs.domain.result import Lesion, Phase, Result
from hepacs.imaging.boxes import Box
from hepacs.imaging.dicom.frames import Frame
from hepacs.imaging.dicom.pixels import load_frames
from hepacs.imaging.dicom.stacks import Stack
from hepacs.imaging.volume import Geometry, Segmentation, Volume
from hepacs.store.tables import StoredResult
from hepacs_service.console.state import ConsoleState
from hepacs_workers.jobs.stored_scan import stored_mask, stored_registrations
from hepacs_workers.scan import read_segmentation
from hepacs_workers.stages.register import AlignedPhase
from hepacs_workers.stages.register.transforms import Displacement
from hepacs_workers.writers.pictures import widest_slice

MOST_SLICES = 16
"""In one answer."""
NOT_SCANNED = -(2**15)
_COARSE = 16


class Window(BaseModel):
    name: str
    level: float
    width: float


class VolumeDescription(BaseModel):
    shape: tuple[int, int, int] = Field(description="Slices, rows and columns.")
    affine: list[list[float]] = Field(description="From (column, row, slice, 1) to the patient's LPS, in mm.")
    numbered_by: Literal["image", "frame", "slice"]
    numbers: list[int] = Field(description="Of each slice, as PACS has it.")
    widest: int = Field(description="The index of the slice with the most liver.")
    unit: Literal["HU", ""]
    windows: list[Window] = Field(description="The first is the default.")
    phases: list[Phase] = Field(description="The analysed one and those registered to it, in order of time.")


class Outlines(BaseModel):
    runs: dict[int, list[int]] = Field(
        description="By the slice's index: a code, a count of voxels, the next code, and so on, row by row. "
        "The code is 0 outside, 1 in the liver, and a lesion's number plus 1."
    )
    lesions: list[Lesion]
    doubtful: frozenset[int]


_CT_WINDOWS = [
    Window(name="Liver", level=80, width=300),
    Window(name="Narrow", level=90, width=150),
    Window(name="Abdomen", level=50, width=400),
    Window(name="Bone", level=400, width=1800),
]


@dataclass(frozen=True, eq=False)
class StoredVolume:
    """No pixels are held: slices are read when they are asked for. The outlines take a few kB a slice."""

    console: ConsoleState
    result_id: int
    folder: Path
    stack: Stack
    description: VolumeDescription
    outlines: Outlines

    def image(self, phase: Phase, box: Box) -> NDArray[np.float32]:
        """A phase's values in a box of the analysed grid, and NaN where it was not scanned."""
        if phase is Phase.ARTERIAL:
            return load_frames(self.stack.frames[box[0]])[:, box[1], box[2]]
        if phase not in self.description.phases or phase not in (known := _registrations(self)):
            raise InputError(f"This result has no registered {phase} phase.")
        (stack, moved), part = known[phase], self.stack.geometry.cut(box)
        slab = _slab_behind(part, stack.geometry, moved)
        own = Volume(load_frames(stack.frames[slab[0]]), stack.geometry.cut(slab), stack.modality)
        return AlignedPhase(phase, own, moved).image_on(part)

    def packed_slices(self, phase: Phase, start: int, count: int) -> bytes:
        """A float32 factor for each slice, then all their values as int16, little-endian."""
        slices, rows, columns = self.description.shape
        values = self.image(
            phase, (slice(start, min(start + count, slices)), slice(0, rows), slice(0, columns))
        )
        factors, packed = np.ones(len(values), "<f4"), np.empty(values.shape, "<i2")
        for place, plane in enumerate(values):
            missing = np.isnan(plane)
            plane[missing] = 0
            largest = float(np.abs(plane).max())
            if largest >= -NOT_SCANNED or not np.array_equal(plane, np.rint(plane)):
                factors[place] = largest / (-NOT_SCANNED - 2)
            packed[place] = np.rint(plane / factors[place])
            packed[place][missing] = NOT_SCANNED
        return factors.tobytes() + packed.tobytes()

    def segmentation(self) -> Segmentation:
        if (found := read_segmentation(self.folder, self.stack.geometry)) is None:
            raise InputError("This result has no mask.")
        return found

    def codes(self, index: int) -> NDArray[np.uint16]:
        """One slice of the outlines."""
        _, rows, columns = self.description.shape
        runs = np.array(self.outlines.runs.get(index, [0, rows * columns]))
        return np.repeat(runs[::2].astype(np.uint16), runs[1::2]).reshape(rows, columns)


def open_volume(console: ConsoleState, stored: StoredResult) -> StoredVolume:
    """Raises InputError if the result has no mask, or its images have been cleared."""
    return _open(console, stored.id, stored.folder)


@lru_cache(maxsize=6)
def _open(console: ConsoleState, result_id: int, folder: str) -> StoredVolume:
    """`folder` tells the result from an erased one whose id it has got."""
    with console.database.read() as session:
        stored = session.get_one(StoredResult, result_id)
        stack, segmentation = stored_mask(session, stored, console.settings)
        result = Result.model_validate(stored.document)
    labels, is_ct = segmentation.mask.labels, stack.modality == "CT"
    widest = widest_slice(labels)
    registered = {Phase.ARTERIAL, *(each.phase for each in result.registrations if not each.problem)}
    numbered_by, numbers = _numbers(stack)
    description = VolumeDescription(
        shape=stack.geometry.shape,
        affine=stack.geometry.affine.tolist(),
        numbered_by=numbered_by,
        numbers=numbers,
        widest=widest,
        unit="HU" if is_ct else "",
        windows=_CT_WINDOWS if is_ct else _mr_windows(stack.frames[widest]),
        phases=[phase for phase in Phase if phase in registered],
    )
    runs = {index: runs_of(segmentation, index) for index, plane in enumerate(labels) if plane.any()}
    outlines = Outlines(runs=runs, lesions=result.lesions, doubtful=segmentation.doubtful)
    return StoredVolume(console, result_id, console.settings.data_dir / folder, stack, description, outlines)


def runs_of(segmentation: Segmentation, index: int) -> list[int]:
    """One slice, as `Outlines.runs` has it."""
    codes = (segmentation.lesion_map[index].astype(np.int16) + (segmentation.mask.labels[index] > 0)).ravel()
    starts = np.append(0, np.flatnonzero(codes[1:] != codes[:-1]) + 1)
    runs: list[int] = np.column_stack([codes[starts], np.diff(starts, append=codes.size)]).ravel().tolist()
    return runs


def _numbers(stack: Stack) -> tuple[Literal["image", "frame", "slice"], list[int]]:
    images = [int(number) for frame in stack.frames if (number := frame.number("InstanceNumber")) is not None]
    frames = [frame.frame_number for frame in stack.frames if frame.frame_number]
    if len(set(images)) == len(stack.frames):
        return "image", images
    if len(set(frames)) == len(stack.frames):
        return "frame", frames
    return "slice", list(range(1, len(stack.frames) + 1))


def _mr_windows(frame: Frame) -> list[Window]:
    low, high = (float(end) for end in np.percentile(load_frames([frame]), [1, 99.7]))
    width = max(high - low, 1e-3)
    return [
        Window(name="Whole range", level=low + width / 2, width=width),
        Window(name="Narrow", level=low + width / 2, width=width / 2),
    ]


@lru_cache(maxsize=6)
def _registrations(volume: StoredVolume) -> Mapping[Phase, tuple[Stack, Displacement]]:
    with volume.console.database.read() as session:
        return stored_registrations(
            session, session.get_one(StoredResult, volume.result_id), volume.console.settings
        )


def _slab_behind(part: Geometry, own: Geometry, moved: Displacement) -> Box:
    """The slices of another phase that a part of the analysed grid shows, with two to spare at each end."""
    slices, rows, columns = part.shape
    coarse = Geometry(
        (slices, _COARSE + 1, _COARSE + 1),
        part.affine * [(columns - 1) / _COARSE, (rows - 1) / _COARSE, 1, 1],
    )
    places = moved.voxels_in(own, coarse)[0]
    first, last = np.clip([places.min() - 2, places.max() + 3], 0, own.shape[0] - 1).astype(int).tolist()
    return slice(first, last + 1), slice(0, own.shape[1]), slice(0, own.shape[2])
