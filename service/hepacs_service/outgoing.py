"""What the HL7 and the FHIR way out both say of a result."""

import datetime as dt
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from hepacs.clinical.identity import PatientIdentity
from hepacs.domain import codes
from hepacs.domain.errors import InputError
from hepacs.domain.result import Result, SurvivalEstimate
from hepacs.report import narrative, rounding, wording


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

    def __post_init__(self) -> None:
        if not self.patient.patient_id:
            raise InputError("The scan has no patient ID, so no other system could file its result.")

    @property
    def state(self) -> State:
        return State.RETRACTED if self.retracted_at else State.SIGNED if self.signed_at else State.PRELIMINARY

    @property
    def issued_at(self) -> dt.datetime:
        return self.retracted_at or self.signed_at or self.result.created_at

    @property
    def text(self) -> str:
        """The whole report for a person to read. A retraction repeats none of it."""
        if self.retracted_at:
            return "This report is retracted, in all its versions. Do not use it."
        signed = (
            [f"Signed by {self.signed_by} on {self.signed_at.astimezone():%Y-%m-%d}."]
            if self.signed_at
            else []
        )
        return "\n\n".join([narrative.as_text(self.result), *signed])

    @property
    def report_id(self) -> str:
        """The same for all versions of one study's result."""
        return short_id("\n".join([*self.patient.key, self.study_uid]))


class Item(NamedTuple):
    """One coded statement."""

    code: codes.Code
    value: float | str | codes.Code
    unit: str = ""
    part: str = ""
    """Tells apart the items that share a code, such as the volumes of two lesions."""


def short_id(text: str) -> str:
    """Twenty characters, which is all that HL7 allows a control ID."""
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def recommendation_items(result: Result) -> Iterator[Item]:
    yield Item(codes.STATUS, codes.STATUSES[result.status])
    if result.reason:
        yield Item(codes.REASON, result.reason)
    if advice := result.recommendation:
        yield Item(codes.HCC_RECORDED, codes.ANSWERS["yes" if result.hcc_recorded else "no"])
        yield Item(codes.RECOMMENDATION, codes.CHOICES[advice.choice])
        yield Item(codes.EVIDENCE, codes.EVIDENCE_LEVELS[advice.evidence], part=codes.RECOMMENDATION.value)
        yield Item(codes.GROUNDS, advice.grounds)
        if advice.probability_ar is not None:
            yield Item(codes.PROBABILITY_AR, rounding.rounded_percent(advice.probability_ar), "%")
        for number, finding in enumerate(advice.would_settle, 1):
            yield Item(codes.WOULD_SETTLE, finding, part=str(number))
    for number, withheld in enumerate(result.withheld, 1):
        yield Item(codes.WITHHELD, wording.withheld(withheld), part=str(number))


def measurement_items(result: Result) -> Iterator[Item]:
    if result.liver_volume_ml is None:
        return
    yield Item(codes.LIVER_VOLUME, round(result.liver_volume_ml, 1), "mL")
    if result.tumour_free_volume_ml is not None:
        yield Item(codes.TUMOUR_FREE_VOLUME, round(result.tumour_free_volume_ml, 1), "mL")
    if result.mask_evidence:
        yield Item(codes.EVIDENCE, codes.EVIDENCE_LEVELS[result.mask_evidence], part=codes.MASK.value)
    lesions = wording.counted_lesions(result)
    yield Item(codes.LESION_COUNT, len(lesions), "1")
    for lesion in lesions:
        yield Item(codes.LESION_VOLUME, round(lesion.volume_ml, 2), "mL", str(lesion.number))
        yield Item(codes.LESION_LONG_AXIS, round(lesion.long_axis_mm, 1), "mm", str(lesion.number))


def survival_items(estimate: SurvivalEstimate) -> Iterator[Item]:
    """Other systems show numbers as they come, so these are rounded as in the report."""
    code = wording.survival_code(estimate)
    ends = rounding.rounded_interval(estimate.lower, estimate.upper)
    yield Item(code, rounding.rounded_percent(estimate.probability), "%", code.value)
    for end_code, end in zip(codes.interval_of(code), ends, strict=True):
        yield Item(end_code, end, "%", code.value)
    yield Item(codes.EVIDENCE, codes.EVIDENCE_LEVELS[estimate.evidence], part=code.value)
