"""highdicom's content items, in the few shapes that our structured reports need.

The reports are put together from these rather than with highdicom's document classes, which copy the whole
tree, and refuse source images that lack optional attributes.
"""

from collections.abc import Iterable

import numpy as np
from highdicom import sr
from pydicom.dataset import Dataset

from hepacs.codes import Code
from hepacs.result import Diameter
from hepacs_workers.dicom.frames import Frame
from hepacs_workers.reports import concepts
from hepacs_workers.reports.header import class_and_instance, plain

Item = sr.ContentItem

CONTAINS = "CONTAINS"
MODIFIER = "HAS CONCEPT MOD"
CONTEXT = "HAS OBS CONTEXT"


def coded(code: Code) -> sr.CodedConcept:
    return sr.CodedConcept(code.value, code.scheme, code.meaning.replace("\\", "/")[:64])


def text(name: Code, value: str, relationship: str = CONTAINS) -> Item:
    return sr.TextContentItem(coded(name), plain(value), relationship)


def code(name: Code, value: Code, relationship: str = CONTAINS, children: Iterable[Item] = ()) -> Item:
    return _with(children, sr.CodeContentItem(coded(name), coded(value), relationship))


def uid(name: Code, value: str, relationship: str = CONTAINS) -> Item:
    return sr.UIDRefContentItem(coded(name), value, relationship)


def number(
    name: Code, value: float, unit: Code, children: Iterable[Item] = (), shown: int | None = None
) -> Item:
    """Viewers print Numeric Value, which is `shown` if given. Floating Point Value is never rounded."""
    item = sr.NumContentItem(coded(name), float(value), coded(unit), relationship_type=CONTAINS)
    item.MeasuredValueSequence[0].NumericValue = f"{value:.7g}" if shown is None else str(shown)
    return _with(children, item)


def container(name: Code, children: Iterable[Item], template: str | None = None) -> Item:
    return _with(children, sr.ContainerContentItem(coded(name), False, template, CONTAINS))


def root(title: Code, children: Iterable[Item], template: str) -> Item:
    return _with(children, sr.ContainerContentItem(coded(title), False, template))


def segment(seg: Dataset, segment_number: int) -> Item:
    name = coded(concepts.REFERENCED_SEGMENT)
    return sr.ImageContentItem(name, *class_and_instance(seg), None, segment_number, CONTAINS)


def instance(header: Dataset, frame_number: int | None = None, relationship: str = CONTAINS) -> Item:
    """A reference to an object. The templates give these no name, but highdicom asks for one."""
    name, target = coded(concepts.SOURCE_OF_MEASUREMENT), class_and_instance(header)
    item: Item
    if "Rows" in header:
        item = sr.ImageContentItem(name, *target, frame_number, None, relationship)
    else:
        item = sr.CompositeContentItem(name, *target, relationship)
    del item.ConceptNameCodeSequence
    return item


def drawn_on(frame: Frame, mark: Diameter) -> Item:
    """Where a measurement was taken. A line that is not itself the measurement shrinks to its middle."""
    # DICOM counts from the first pixel's corner, and we from its centre.
    points = np.array([mark.start, mark.end]) + 0.5
    shape = "POLYLINE"
    if not mark.axial or mark.start == mark.end:
        shape, points = "POINT", points.mean(axis=0, keepdims=True)
    name = coded(concepts.SOURCE_OF_MEASUREMENT)
    drawing = sr.ScoordContentItem(name, shape, points, relationship_type="INFERRED FROM")
    return _with([instance(frame.instance.header, frame.frame_number, "SELECTED FROM")], drawing)


def _with(children: Iterable[Item], item: Item) -> Item:
    if listed := list(children):
        item.add_new("ContentSequence", "SQ", listed)
    return item
