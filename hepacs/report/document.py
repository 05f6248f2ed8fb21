"""The report as typed data. The SRs, the PDF, HL7, FHIR, the text and the console only render it.

People read its entries, and programs read its statements. `narrative.document_of` builds it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, NamedTuple

from hepacs.domain import codes
from hepacs.domain.codes import Code
from hepacs.domain.evidence import Evidence
from hepacs.domain.result import Lesion, SurvivalEstimate


class Quantity(NamedTuple):
    exact: float
    rounded: float
    """For systems that show a number as it comes."""
    unit: str
    """UCUM. A probability is in per cent."""


@dataclass(frozen=True)
class Statement:
    """One coded value."""

    code: Code
    value: Quantity | Code | str
    part: str = ""
    """Tells apart the statements that share a code, such as the volumes of two lesions."""
    interval: Sequence[Quantity] = ()
    evidence: Evidence | None = None
    answered_by: Code | None = None

    @property
    def values(self) -> list[tuple[Code, Quantity | Code | str]]:
        """The value, and each end of its interval under a code of its own."""
        return [(self.code, self.value), *zip(codes.interval_of(self.code), self.interval, strict=False)]


@dataclass(frozen=True)
class Entry:
    """One line for a person, and the same for a program."""

    label: str
    values: Sequence[str] = ()
    """One, or one for each of its section's columns."""
    note: str = ""
    evidence: Evidence | None = None
    """Said not on its line, but once for the whole report."""
    statements: Sequence[Statement] = ()
    subject: Lesion | SurvivalEstimate | None = None
    """What it describes, for renderers that draw it."""

    def text(self, columns: Sequence[str] = ()) -> str:
        named = len(self.values) == len(columns)
        values = ", ".join(map(" ".join, zip(columns, self.values, strict=True)) if named else self.values)
        return self.label + (f": {values}" if values else "") + (f" ({self.note})" if self.note else "")


class Part(Enum):
    """Which structured report, and which FHIR resource, holds a section."""

    MEASUREMENTS = auto()
    DECISION = auto()
    SURVIVAL = auto()


@dataclass(frozen=True)
class Section:
    name: str
    """By which a renderer adds what only it can show, such as a chart. Any other section is a plain table."""
    title: str
    entries: Sequence[Entry]
    notes: Sequence[str] = ()
    columns: Sequence[str] = ()
    statements: Sequence[Statement] = ()
    """Those that belong to no one entry."""
    part: Part = Part.DECISION
    place: Literal["half", "full", "foot", "anatomy"] = "foot"
    """In print: beside another section, across the page, in the small print, or on the second page."""

    @property
    def lines(self) -> list[str]:
        return [*(entry.text(self.columns) for entry in self.entries), *self.notes]


@dataclass(frozen=True)
class Document:
    headline: str
    explanation: Sequence[str]
    settled: bool
    """Whether the headline is a final choice of resection."""
    images: str
    """Which phase and acquisition were analysed."""
    warning: str
    signature: str
    disclaimer: str
    opening: str
    """The headline and its explanation as one paragraph."""
    lesion_summary: str
    brief: Sequence[str]
    """At most three lines, to be written over an image."""
    context: Sequence[Statement]
    """What holds for every part."""
    sections: Sequence[Section]

    @property
    def shown(self) -> list[Section]:
        """The sections that have something for a person to read."""
        return [section for section in self.sections if section.lines]

    @property
    def text(self) -> str:
        """The whole report as plain text. It names no patient."""
        blocks = ["\n".join([self.headline, *self.explanation]), self.images and f"Images: {self.images}"]
        blocks += ["\n  ".join([section.title, *section.lines]) for section in self.shown]
        return "\n\n".join(filter(None, [*blocks, self.warning, self.signature, self.disclaimer]))

    def section(self, name: str) -> Section:
        return next(section for section in self.sections if section.name == name)

    def statements(self, *parts: Part) -> Iterator[tuple[Statement, Lesion | None]]:
        """Each statement of these parts, with the lesion that it is about."""
        for section in (each for each in self.sections if each.part in parts):
            yield from ((statement, None) for statement in section.statements)
            for entry in section.entries:
                lesion = entry.subject if isinstance(entry.subject, Lesion) else None
                yield from ((statement, lesion) for statement in entry.statements)
