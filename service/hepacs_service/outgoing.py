"""A result as it goes out, to an HL7 receiver or a FHIR server."""

import datetime as dt
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from hepacs.clinical.identity import PatientIdentity
from hepacs.clinical.vocabulary import VARIABLES
from hepacs.domain import codes
from hepacs.domain.errors import InputError
from hepacs.domain.result import Lesion, Result
from hepacs.report import narrative
from hepacs.report.document import Document, Statement


class State(IntEnum):
    """In the order in which one version of a result moves through them."""

    PRELIMINARY = 0
    SIGNED = 1
    RETRACTED = 2


@dataclass(frozen=True, repr=False)
class Outgoing:
    result: Result
    patient: PatientIdentity
    accession_number: str
    message_id: str
    """A short_id: the same on every attempt to send this version in this state, and on no other."""
    study_uid: str
    pdf: bytes | None = None
    signed_by: str | None = None
    signed_at: dt.datetime | None = None
    retracted_at: dt.datetime | None = None
    replaces_signed: bool = False
    """Whether the destination has a signed report of this study, which only a correction may change."""

    def __post_init__(self) -> None:
        if not self.patient.patient_id:
            raise InputError("The scan has no patient ID, so no other system could file its result.")

    @property
    def state(self) -> State:
        return State.RETRACTED if self.retracted_at else State.SIGNED if self.signed_at else State.PRELIMINARY

    @property
    def issued_at(self) -> dt.datetime:
        return self.retracted_at or self.signed_at or self.result.created_at

    @cached_property
    def document(self) -> Document:
        return narrative.document_of(self.result, narrative.signature(self.signed_by, self.signed_at))

    @property
    def text(self) -> str:
        """The whole report for a person to read. A retraction repeats none of it."""
        if self.retracted_at:
            return narrative.RETRACTED
        replaces = ["This replaces an earlier, signed report."] if self.replaces_signed else []
        return "\n\n".join([self.document.text, *replaces])

    @property
    def report_id(self) -> str:
        """The same for all versions of one study's result."""
        return short_id("\n".join([*self.patient.key, self.study_uid]))


def short_id(text: str) -> str:
    """Twenty characters, which is all that HL7 allows a control ID."""
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def flattened(statements: Iterable[tuple[Statement, Lesion | None]]) -> Iterator[Statement]:
    """For messages, which nest nothing: an interval's ends and the evidence each stand alone."""
    for statement, lesion in statements:
        code = statement.code
        # Routed back to hepacs, a statement under a clinical variable's name would pass for a reader's.
        if code.scheme != codes.SCHEME or code.value in VARIABLES or (lesion and lesion.doubtful):
            continue
        yield from (Statement(name, value, statement.part) for name, value in statement.values)
        if statement.evidence:
            yield Statement(codes.EVIDENCE, codes.EVIDENCE_LEVELS[statement.evidence], code.value)
