"""Content items of structured reports, in the few shapes that ours need."""

from collections.abc import Iterable

from pydicom.dataset import Dataset

from hepacs.codes import Code
from hepacs.result import Diameter
from hepacs_workers.dicom.frames import Frame
from hepacs_workers.reports import concepts
from hepacs_workers.reports.header import item, reference

CONTAINS = "CONTAINS"
MODIFIER = "HAS CONCEPT MOD"
CONTEXT = "HAS OBS CONTEXT"
PROPERTY = "HAS PROPERTIES"


def coded(code: Code) -> Dataset:
    value = {"CodeValue" if len(code.value) <= 16 else "LongCodeValue": code.value}
    meaning = code.meaning.replace("\\", "/")[:64]
    return item(**value, CodingSchemeDesignator=code.scheme, CodeMeaning=meaning)


def text(name: Code, value: str, relationship: str = CONTAINS) -> Dataset:
    return _node(relationship, "TEXT", name, TextValue=value)


def code(name: Code, value: Code, relationship: str = CONTAINS, children: Iterable[Dataset] = ()) -> Dataset:
    return _node(relationship, "CODE", name, children, ConceptCodeSequence=[coded(value)])


def uid(name: Code, value: str, relationship: str = CONTAINS) -> Dataset:
    return _node(relationship, "UIDREF", name, UID=value)


def number(
    name: Code,
    value: float,
    unit: Code,
    children: Iterable[Dataset] = (),
    *,
    shown: int | None = None,
    relationship: str = CONTAINS,
) -> Dataset:
    """Viewers print Numeric Value, which is `shown` if given. Floating Point Value is never rounded."""
    measured = item(
        MeasurementUnitsCodeSequence=[coded(unit)],
        NumericValue=f"{value:.7g}" if shown is None else str(shown),
        FloatingPointValue=float(value),
    )
    return _node(relationship, "NUM", name, children, MeasuredValueSequence=[measured])


def container(name: Code, children: Iterable[Dataset], template: str | None = None) -> Dataset:
    node = _node(CONTAINS, "CONTAINER", name, children, ContinuityOfContent="SEPARATE")
    if template:
        node.ContentTemplateSequence = [item(MappingResource="DCMR", TemplateIdentifier=template)]
    return node


def root(title: Code, children: Iterable[Dataset], template: str) -> Dataset:
    node = container(title, children, template)
    del node.RelationshipType
    return node


def instance(header: Dataset, name: Code | None = None, **details: object) -> Dataset:
    """A reference to a whole object or, with `details`, to a part of it."""
    target = reference(header)
    target.update(item(**details))
    return _node(CONTAINS, "IMAGE" if "Rows" in header else "COMPOSITE", name, ReferencedSOPSequence=[target])


def image(frame: Frame) -> Dataset:
    details = {"ReferencedFrameNumber": frame.frame_number} if frame.frame_number else {}
    return instance(frame.instance.header, None, **details)


def drawn_on(frame: Frame, mark: Diameter) -> Dataset:
    """Where a measurement was taken. A line that is not itself the measurement shrinks to its middle."""
    points = [*mark.start, *mark.end]
    is_line = mark.axial and mark.start != mark.end
    if not is_line:
        points = [(start + end) / 2 for start, end in zip(mark.start, mark.end, strict=True)]
    source = image(frame)
    source.RelationshipType = "SELECTED FROM"
    return _node(
        "INFERRED FROM",
        "SCOORD",
        concepts.SOURCE_OF_MEASUREMENT,
        [source],
        GraphicType="POLYLINE" if is_line else "POINT",
        # DICOM counts from the first pixel's corner, and we from its centre.
        GraphicData=[point + 0.5 for point in points],
    )


def _node(
    relationship: str, value_type: str, name: Code | None, children: Iterable[Dataset] = (), **values: object
) -> Dataset:
    if name:
        values["ConceptNameCodeSequence"] = [coded(name)]
    if listed := list(children):
        values["ContentSequence"] = listed
    return item(RelationshipType=relationship, ValueType=value_type, **values)
