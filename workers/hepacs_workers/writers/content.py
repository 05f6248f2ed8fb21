"""The content items of a structured report (PS3.3 C.17.3), in the few shapes that ours need."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from pydicom.dataset import Dataset

from hepacs.domain.codes import Code
from hepacs.domain.result import Diameter
from hepacs.imaging.dicom.encoding import Elements, Item, coded, item
from hepacs.imaging.dicom.frames import Frame
from hepacs_workers.writers import concepts
from hepacs_workers.writers.header import reference

CONTAINS = "CONTAINS"
MODIFIER = "HAS CONCEPT MOD"
CONTEXT = "HAS OBS CONTEXT"


def text(name: Code, value: str, relationship: str = CONTAINS) -> Item:
    return _node(relationship, "TEXT", name, TextValue=value)


def code(name: Code, value: Code, relationship: str = CONTAINS, children: Iterable[Item] = ()) -> Item:
    return _node(relationship, "CODE", name, children, ConceptCodeSequence=[coded(value)])


def uid(name: Code, value: str, relationship: str = CONTAINS) -> Item:
    return _node(relationship, "UIDREF", name, UID=value)


def number(
    name: Code, value: float, unit: Code, children: Iterable[Item] = (), shown: int | None = None
) -> Item:
    """Viewers print Numeric Value, which is `shown` if given. Floating Point Value is never rounded."""
    measured = item(
        NumericValue=f"{value:.7g}" if shown is None else shown,
        FloatingPointValue=value,
        MeasurementUnitsCodeSequence=[coded(unit)],
    )
    return _node(CONTAINS, "NUM", name, children, MeasuredValueSequence=[measured])


def container(name: Code, children: Iterable[Item], template: str | None = None) -> Item:
    return item(RelationshipType=CONTAINS, **root(name, children, template))


def root(title: Code, children: Iterable[Item], template: str | None) -> Elements:
    """A container that has no parent, and whose elements are those of the document itself."""
    return {
        "ValueType": "CONTAINER",
        "ConceptNameCodeSequence": [coded(title)],
        "ContinuityOfContent": "SEPARATE",
        "ContentTemplateSequence": template and [item(MappingResource="DCMR", TemplateIdentifier=template)],
        "ContentSequence": list(children) or None,
    }


def segment(seg: Dataset, segment_number: int) -> Item:
    target = reference(seg, ReferencedSegmentNumber=segment_number)
    return _node(CONTAINS, "IMAGE", concepts.REFERENCED_SEGMENT, ReferencedSOPSequence=[target])


def instance(header: Dataset, frame_number: int | None = None, relationship: str = CONTAINS) -> Item:
    """A reference to an object, to which the templates give no name."""
    return item(
        RelationshipType=relationship,
        ValueType="IMAGE" if "Rows" in header else "COMPOSITE",
        ReferencedSOPSequence=[reference(header, ReferencedFrameNumber=frame_number)],
    )


def drawn_on(frame: Frame, mark: Diameter) -> Item:
    """Where a measurement was taken. A line that is not itself the measurement shrinks to its middle."""
    # DICOM counts from the first pixel's corner, and we from its centre.
    points = np.array([mark.start, mark.end]) + 0.5
    shape = "POLYLINE"
    if not mark.axial or mark.start == mark.end:
        shape, points = "POINT", points.mean(axis=0)
    image = instance(frame.instance.header, frame.frame_number, "SELECTED FROM")
    drawing = {"GraphicType": shape, "GraphicData": points.ravel().tolist()}
    return _node("INFERRED FROM", "SCOORD", concepts.SOURCE_OF_MEASUREMENT, [image], **drawing)


def _node(
    relationship: str, value_type: str, name: Code, children: Iterable[Item] = (), /, **value: Any
) -> Item:
    return item(
        RelationshipType=relationship,
        ValueType=value_type,
        ConceptNameCodeSequence=[coded(name)],
        ContentSequence=list(children) or None,
        **value,
    )
