"""Reading anyone's DICOM Segmentation onto the grid of the images that it belongs to."""

import re
from pathlib import Path

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.dataset import Dataset
from pydicom.pixels import iter_pixels

from hepacs.domain.errors import InputError
from hepacs.imaging.dicom.elements import string
from hepacs.imaging.dicom.frames import Frame, frames_of
from hepacs.imaging.dicom.geometry import missing_geometry
from hepacs.imaging.dicom.instances import Instance, read_instances, sop_class
from hepacs.imaging.dicom.limits import MAX_FRAMES, check_voxels
from hepacs.imaging.dicom.syntaxes import SEGMENTATION_CLASSES
from hepacs.imaging.volume import LIVER, TUMOUR, Geometry, Mask

OFF_GRID_VOXELS = 0.25
"""How far a mask's voxel centres may lie from the image's: converters round, but a real offset is refused."""

# SNOMED CT, and the SNOMED RT forms that older tools write.
_LIVER_CODES = {"10200004", "T-62000"}
_LESION_CODES = {
    *("4147007", "M-03000"),  # mass
    *("108369006", "M-8FFFF"),  # neoplasm
    *("52988006", "M-01100"),  # lesion
    *("86049000", "M-80003"),  # primary malignant neoplasm
    *("27925004", "M-03010"),  # nodule
    *("25370001", "M-81703", "109841003"),  # hepatocellular carcinoma
}
_LESION = r"(tumou?rs?|lesions?|mass(es)?|neoplasms?|nodules?|carcinomas?|hcc)"
_LESION_WORDS = re.compile(rf"\b{_LESION}\b(?! free)")
# A liver's name may speak of lesions too: "non-tumour liver", "liver without tumours".
_LIVER_WORDS = re.compile(
    rf"(whole |normal |healthy |non {_LESION} |{_LESION} free )?liver( parenchyma)?"
    rf"( (with|without|w o|minus|plus|and|incl|including|excl|excluding) {_LESION}| {_LESION} (in|ex)cluded)?"
)


def label_of(segment: Dataset) -> int:
    """LIVER, TUMOUR or, for any other structure, 0: by its code, and else by its name."""
    kind = next(iter(segment.get("SegmentedPropertyTypeCodeSequence", [])), Dataset())
    names = [
        " ".join(re.findall("[a-z]+", str(name).lower()))
        for name in (kind.get("CodeMeaning", ""), segment.get("SegmentLabel", ""))
    ]
    other_names = [name for name in names if not _LIVER_WORDS.fullmatch(name)]
    # Editors give every new segment the code of the first, so a lesion's name outweighs a liver's code.
    if kind.get("CodeValue") in _LESION_CODES or any(map(_LESION_WORDS.search, other_names)):
        return TUMOUR
    return LIVER if kind.get("CodeValue") in _LIVER_CODES or other_names != names else 0


def read_seg(path: Path, geometry: Geometry, series_uid: str | None = None) -> Mask:
    """Phases share one grid, so with `series_uid` a SEG that says it was drawn on other series is refused."""
    instances, problems = read_instances([path])
    if problems:
        raise InputError(f"The mask {problems[0]}.")
    if sop_class(instances[0].header) not in SEGMENTATION_CLASSES:
        raise InputError(f"The mask {path.name} is DICOM, but not a Segmentation.")
    try:
        references = instances[0].header.get("ReferencedSeriesSequence", [])
        drawn_on = {string(item, "SeriesInstanceUID") for item in references} - {""}
        if series_uid and drawn_on and series_uid not in drawn_on:
            raise InputError("it was drawn on another series")
        return Mask(_draw(instances[0], geometry), geometry)
    except InputError as error:
        raise InputError(f"The mask {path.name} cannot be used: {error}.") from error
    except Exception as error:  # pydicom and its codecs have no one class for damaged input
        raise InputError(f"The mask {path.name} is truncated or damaged.") from error


def _draw(instance: Instance, geometry: Geometry) -> NDArray[np.uint8]:
    header = instance.header
    if instance.frame_count > MAX_FRAMES:
        raise InputError(f"it has more than {MAX_FRAMES:,} frames")
    check_voxels(header.Rows * header.Columns)
    meanings = {int(segment.SegmentNumber): label_of(segment) for segment in header.SegmentSequence}
    if not any(meanings.values()):
        raise InputError("none of its segments is coded or named as liver or lesion")
    kind = header.get("SegmentationType")
    threshold = header.get("MaximumFractionalValue", 255) / 2 if kind == "FRACTIONAL" else 0
    lookup = np.zeros(2**16, np.uint8)
    lookup[list(meanings)] = list(meanings.values())
    labels = np.zeros(geometry.shape, np.uint8)
    for frame, pixels in zip(
        frames_of(instance), iter_pixels(pydicom.dcmread(instance.path), raw=True), strict=True
    ):
        if kind == "LABELMAP":
            drawn = lookup[pixels]
        else:
            drawn = (pixels > threshold) * lookup[int(frame.number("ReferencedSegmentNumber") or 0)]
        if drawn.any():
            rows, columns = np.nonzero(drawn)
            where = _voxels_at(frame, rows, columns, geometry)
            labels[where] = np.maximum(labels[where], drawn[rows, columns])
    return labels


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
