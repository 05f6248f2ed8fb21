"""Masks as NRRD files, among them 3D Slicer's segmentations (.seg.nrrd)."""

import itertools
import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hepacs.domain.errors import InputError
from hepacs.imaging.dicom.limits import check_voxels
from hepacs.imaging.segment_labels import SegmentDescription, labels_of
from hepacs.imaging.volume import Geometry


def is_nrrd(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(7) == b"NRRD000"


def read_nrrd(path: Path) -> tuple[NDArray[np.generic], Geometry]:
    """A label map's own values or, if it describes its segments, LIVER and TUMOUR; and their grid."""
    import SimpleITK as sitk  # slow to load, and most callers never meet this format

    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO")
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        if reader.GetDimension() != 3:
            raise InputError("it is not one three-dimensional volume")
        check_voxels(math.prod(reader.GetSize()) * reader.GetNumberOfComponents())
        image = reader.Execute()
        geometry = Geometry.of(image)
        layers = sitk.GetArrayFromImage(image).reshape(*geometry.shape, -1)
        fields = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
        if "Segment0_Name" in fields:
            return _labels_of_segments(layers, fields), geometry
    except (RuntimeError, ValueError) as error:
        raise InputError("it is truncated or damaged") from error
    if layers.shape[-1] > 1:
        raise InputError("it has several layers, and does not say what they are")
    return layers[..., 0], geometry


def _labels_of_segments(layers: NDArray[np.generic], fields: dict[str, str]) -> NDArray[np.uint8]:
    """Segments that overlap lie in different layers. In older files each has its own, with the value 1."""
    segments, numbers = {}, {}
    for index in itertools.takewhile(lambda index: f"Segment{index}_Name" in fields, itertools.count()):
        prefix = f"Segment{index}_"
        place = int(fields.get(f"{prefix}Layer", index)), int(fields.get(f"{prefix}LabelValue", 1))
        numbers[place] = index + 1
        segments[index + 1] = _description(fields[f"{prefix}Name"], fields.get(f"{prefix}Tags", ""))
    places = [
        (layer, value)
        for layer in range(layers.shape[-1])
        for value in np.unique(layers[..., layer]).tolist()
        if value
    ]
    if undescribed := [value for layer, value in places if (layer, value) not in numbers]:
        raise InputError(f"it holds a label {undescribed[0]} that it does not describe")
    meanings = labels_of(segments, [numbers[place] for place in places])
    labels = np.zeros(layers.shape[:3], np.uint8)
    for layer, value in sorted(places, key=lambda place: meanings[numbers[place]]):
        labels[layers[..., layer] == value] = meanings[numbers[layer, value]]  # A tumour comes last.
    return labels


def _description(name: str, tags: str) -> SegmentDescription:
    """The terminology reads "context~scheme^code^category~scheme^code^type~…"."""
    entry = tags.partition("TerminologyEntry:")[2].partition("|")[0]
    codes = [part.split("^") for part in entry.split("~")[1:3]]
    if [len(code) for code in codes] != [3, 3]:
        return SegmentDescription(name)
    return SegmentDescription(name, code=codes[1][1], code_meaning=codes[1][2], category=codes[0][1])
