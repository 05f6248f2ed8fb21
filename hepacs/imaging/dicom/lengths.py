"""The lengths that a reader measured, from a measurement SR or a presentation state."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from pydantic import ValidationError
from pydicom import Dataset

from hepacs.domain.errors import InputError
from hepacs.domain.header_text import header_text
from hepacs.domain.prompt import LENGTHS_MM, MAX_PROMPTS, PROMPTS, Prompt
from hepacs.domain.result import Phase
from hepacs.imaging.dicom.elements import integer, items, string
from hepacs.imaging.dicom.stacks import Stack

_STATED = re.compile(r"(\d+(?:[.,]\d+)?)\s*([cm]m)(?![\w^²])", re.IGNORECASE)
_MOST_NESTING = 20


@dataclass(frozen=True)
class Length:
    ends: tuple[float, ...]
    """Column and row of each end, from the image's corner; or x, y and z of each if there is no `image`."""
    image: Dataset | None = None
    """The reference to the image on which it was drawn."""
    frame_of_reference: str = ""
    stated_mm: tuple[float, ...] = ()
    """If given, the line is a measurement only where one of these is its length. Arrows are lines too."""


def lengths_in(header: Dataset) -> list[Length]:
    """Empty for an object of another kind, and for one that is too damaged to read."""
    try:
        return [*_in_report(header, 0), *_in_presentation_state(header)]
    except Exception:  # noqa: BLE001  pydicom converts late, and has no one class for damaged elements
        return []


def _in_report(item: Dataset, depth: int) -> Iterator[Length]:
    values = items(item, "MeasuredValueSequence")
    units = {
        string(code, "CodeValue") for each in values for code in items(each, "MeasurementUnitsCodeSequence")
    }
    for child in items(item, "ContentSequence") if depth < _MOST_NESTING else ():
        if not (units & {"mm", "cm"} and string(child, "GraphicType") in ("POLYLINE", "MULTIPOINT")):
            yield from _in_report(child, depth + 1)
        elif string(child, "ValueType") == "SCOORD3D" and len(child.GraphicData) == 6:
            yield Length(tuple(child.GraphicData), None, string(child, "ReferencedFrameOfReferenceUID"))
        elif len(child.GraphicData) == 4:
            for source in items(child, "ContentSequence"):
                for image in items(source, "ReferencedSOPSequence"):
                    yield Length(tuple(child.GraphicData), image)


def _in_presentation_state(header: Dataset) -> Iterator[Length]:
    annotations = items(header, "GraphicAnnotationSequence")
    texts = (text for each in annotations for text in items(each, "TextObjectSequence"))
    found = (each for text in texts for each in _STATED.findall(header_text(text, "UnformattedTextValue")))
    stated = tuple(
        float(value.replace(",", ".")) * (10 if unit.lower() == "cm" else 1) for value, unit in found
    )
    shown = [
        image
        for each in items(header, "ReferencedSeriesSequence")
        for image in items(each, "ReferencedImageSequence")
    ]
    for annotation in annotations:
        # With no reference of its own, an annotation lies on every image (PS3.3 C.10.5).
        images = items(annotation, "ReferencedImageSequence") or shown
        if len(images) != 1:
            continue
        for ruler in items(annotation, "CompoundGraphicSequence"):
            kind = string(ruler, "CompoundGraphicType"), string(ruler, "CompoundGraphicUnits")
            if kind == ("RULER", "PIXEL"):
                yield Length(tuple(ruler.GraphicData), images[0])
        for line in items(annotation, "GraphicObjectSequence") if stated else ():
            kind = string(line, "GraphicType"), string(line, "GraphicAnnotationUnits")
            if kind == ("POLYLINE", "PIXEL") and len(line.GraphicData) == 4:
                yield Length(tuple(line.GraphicData), images[0], stated_mm=stated)


def as_prompts(lengths: list[Length], stacks: Mapping[Phase, Stack]) -> list[Prompt]:
    """In patient coordinates. Raises InputError if one lies on none of `stacks`, or cannot be a lesion's."""
    lines = []
    for length in lengths:
        phase, (start, end) = _located(length, stacks)
        is_stated = (
            math.isclose(each, math.dist(start, end), rel_tol=0.05, abs_tol=1) for each in length.stated_mm
        )
        if not length.stated_mm or any(is_stated):
            lines.append({"start": start, "end": end, "phase": phase})
    try:
        return PROMPTS.validate_python(lines)
    except ValidationError as error:
        raise InputError(
            f"The reader's measurements must be 1 to {MAX_PROMPTS} lines across lesions,"
            f" each of {LENGTHS_MM[0]} to {LENGTHS_MM[1]} mm."
        ) from error


def _located(length: Length, stacks: Mapping[Phase, Stack]) -> tuple[Phase, list[list[float]]]:
    if length.image is None:
        if length.frame_of_reference == stacks[Phase.ARTERIAL].middle.string("FrameOfReferenceUID"):
            return Phase.ARTERIAL, np.reshape(length.ends, (2, 3)).tolist()
        raise InputError("A length was measured in another frame of reference than the arterial phase's.")
    uid = string(length.image, "ReferencedSOPInstanceUID")
    number = integer(length.image, "ReferencedFrameNumber")
    for phase, stack in stacks.items():
        for index, frame in enumerate(stack.frames):
            if frame.string("SOPInstanceUID") == uid and frame.frame_number in (None, number):
                centred = np.reshape(length.ends, (2, 2)) - 0.5
                return phase, [(stack.geometry.affine @ (*each, index, 1))[:3].tolist() for each in centred]
    raise InputError("A length was measured on an image that is in none of the phases that were analysed.")
