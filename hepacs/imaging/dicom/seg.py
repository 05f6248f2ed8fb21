"""Reading anyone's DICOM Segmentation onto the grid of the images that it belongs to."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.dataset import Dataset
from pydicom.pixels import iter_pixels

from hepacs.domain.errors import InputError
from hepacs.domain.header_text import header_text
from hepacs.imaging.dicom.elements import as_numbers, integer, items, string, strings
from hepacs.imaging.dicom.frames import Frame, frames_of
from hepacs.imaging.dicom.geometry import levels, missing_geometry
from hepacs.imaging.dicom.instances import DicomInstance, read_instances, sop_class
from hepacs.imaging.dicom.limits import MAX_FRAMES, check_voxels
from hepacs.imaging.dicom.stacks import Stack
from hepacs.imaging.dicom.syntaxes import SEGMENTATION_CLASSES
from hepacs.imaging.segment_labels import SegmentDescription, labels_of
from hepacs.imaging.volume import Geometry

OFF_GRID_VOXELS = 0.25
"""How far a mask's voxel centres may lie from the image's: converters round, but a real offset is refused."""


def read_seg(path: Path, geometry: Geometry, stack: Stack | None = None) -> NDArray[np.uint8]:
    """LIVER and TUMOUR on `geometry`. Phases share one grid, so give the `stack` that it must be drawn on.

    Raises InputError, with the cause as a clause, if any part of it cannot be placed or understood.
    """
    instances, problems = read_instances([path])
    if problems:
        raise InputError(problems[0].replace(path.name, "it", 1))
    if sop_class(instances[0].header) not in SEGMENTATION_CLASSES:
        raise InputError("it is DICOM, but not a Segmentation")
    try:
        if stack:
            stack_drawn_on(instances[0].header, [stack])
        return _draw(instances[0], geometry)
    except InputError:
        raise
    except Exception as error:  # pydicom and its codecs have no one class for damaged input
        raise InputError("it is truncated or damaged") from error


def stack_drawn_on(seg: Dataset, stacks: Sequence[Stack]) -> Stack:
    """The one of `stacks` that a SEG refers to. Raises InputError if that is none, or is not certain."""
    series = {string(item, "SeriesInstanceUID") for item in items(seg, "ReferencedSeriesSequence")} - {""}
    stacks = [stack for stack in stacks if not series or stack.series_uid in series]
    if images := _source_images(seg):
        shares = [sum(_is_among(frame, images) for frame in stack.frames) for stack in stacks]
        if stacks and not any(shares):
            phase = "another phase of the same series" if series else "other images"
            raise InputError(f"it was drawn on {phase}")
        stacks = [stack for stack, share in zip(stacks, shares, strict=True) if share == max(shares)]
    elif space := string(seg, "FrameOfReferenceUID"):
        stacks = [stack for stack in stacks if stack.middle.string("FrameOfReferenceUID") in (space, "")]
    if not stacks:
        raise InputError("it was drawn on another series")
    # Phases repeat positions, so of the images that it may mean, no two may share one.
    plane = stacks[0].middle.orientation
    meant = [frame for frame in stacks[0].series_frames if not images or _is_among(frame, images)]
    meant = [frame for frame in meant if frame.orientation == plane and not missing_geometry(frame)]
    if len(stacks) > 1 or (meant and levels(meant).max() + 1 < len(meant)):
        raise InputError("it does not say on which of several phases it was drawn")
    return stacks[0]


def _source_images(seg: Dataset) -> dict[str, set[float]]:
    """By SOP Instance UID, with the frame numbers if it gives any.

    The frames' own references come first, as some writers list a whole series beside them.
    """
    groups = items(seg, "PerFrameFunctionalGroupsSequence") + items(seg, "SharedFunctionalGroupsSequence")
    derivations = [item for group in groups for item in items(group, "DerivationImageSequence")]
    series = items(seg, "ReferencedSeriesSequence")
    references = (
        [image for item in derivations for image in items(item, "SourceImageSequence")]
        or items(seg, "SourceImageSequence")
        or [image for item in series for image in items(item, "ReferencedInstanceSequence")]
    )
    images: dict[str, set[float]] = defaultdict(set)
    for image in references:
        if uid := string(image, "ReferencedSOPInstanceUID"):
            images[uid].update(as_numbers(strings(image, "ReferencedFrameNumber")))
    return dict(images)


def _is_among(frame: Frame, images: dict[str, set[float]]) -> bool:
    numbers = images.get(frame.string("SOPInstanceUID"))
    return numbers is not None and (not numbers or not frame.frame_number or frame.frame_number in numbers)


def _draw(instance: DicomInstance, geometry: Geometry) -> NDArray[np.uint8]:
    header = instance.header
    if instance.frame_count > MAX_FRAMES:
        raise InputError(f"it has more than {MAX_FRAMES:,} frames")
    check_voxels(header.Rows * header.Columns)
    whole = pydicom.dcmread(instance.path)
    is_label_map = header.get("SegmentationType") == "LABELMAP"

    def drawn_frames() -> Iterator[tuple[Frame, int, NDArray[np.integer]]]:
        for frame, pixels in zip(frames_of(instance), iter_pixels(whole, raw=True), strict=True):
            if pixels.any():
                yield frame, int(frame.number("ReferencedSegmentNumber") or 0), pixels

    peaks: dict[int, int] = defaultdict(int)
    for _, number, pixels in drawn_frames():
        if is_label_map:
            peaks.update(dict.fromkeys(np.unique(pixels[pixels > 0]).tolist(), 1))
        else:
            peaks[number] = max(peaks[number], int(pixels.max()))
    segments = {int(item.SegmentNumber): _description(item) for item in header.SegmentSequence}
    lookup = np.zeros(2**16, np.uint8)
    for number, label in labels_of(segments, peaks).items():
        lookup[number] = label
    labels = np.zeros(geometry.shape, np.uint8)
    for frame, number, pixels in drawn_frames():
        if is_label_map:
            drawn = lookup[pixels]
        elif lookup[number]:
            drawn = (pixels > _threshold(header, peaks[number], segments[number])) * lookup[number]
        else:
            continue
        if drawn.any():
            rows, columns = np.nonzero(drawn)
            where = _voxels_at(frame, rows, columns, geometry)
            labels[where] = np.maximum(labels[where], drawn[rows, columns])
    return labels


def _description(segment: Dataset) -> SegmentDescription:
    kind, category = (
        next(iter(items(segment, f"SegmentedProperty{name}CodeSequence")), Dataset())
        for name in ("Type", "Category")
    )
    return SegmentDescription(
        name=header_text(segment, "SegmentLabel"),
        code=string(kind, "CodeValue"),
        code_meaning=header_text(kind, "CodeMeaning"),
        category=string(category, "CodeValue"),
    )


def _threshold(header: Dataset, peak: int, segment: SegmentDescription) -> float:
    """Above it a voxel is inside. Some writers store an outline as 0 and 1 whatever maximum they state."""
    maximum = integer(header, "MaximumFractionalValue") or 255
    if peak > 1 and not maximum / 2 < peak <= maximum:
        raise InputError(
            f'the fractions of its segment "{segment.name}" reach {peak} of {maximum}, which gives no outline'
        )
    return 0 if peak == 1 else maximum / 2


def _voxels_at(
    frame: Frame, rows: NDArray[np.intp], columns: NDArray[np.intp], geometry: Geometry
) -> tuple[NDArray[np.intp], ...]:
    """The image's voxels under a frame's pixels. The frame may be cropped, flipped or in another plane."""
    if missing := missing_geometry(frame):
        raise InputError(f"a frame has no valid {missing}")
    inverse = np.linalg.inv(geometry.affine)
    steps = inverse[:3, :3] @ (np.reshape(frame.orientation, (2, 3)).T * frame.pixel_spacing[::-1])
    exact = steps @ np.stack([columns, rows]) + (inverse @ (*frame.position, 1))[:3, None]
    nearest = np.rint(exact).astype(np.intp)
    if np.abs(exact - nearest).max() > OFF_GRID_VOXELS or np.abs(np.rint(steps)).sum() != 2:
        raise InputError("it does not lie on the grid of the images, so it may belong to another series")
    if nearest.min() < 0 or (nearest.max(axis=1) >= geometry.shape[::-1]).any():
        raise InputError("it reaches outside the images, so it may belong to another series")
    return tuple(nearest[::-1])
