"""Whom the resection models describe: the patients whom the study behind them would have enrolled."""

from collections.abc import Callable
from dataclasses import dataclass

from hepacs.clinical.variable import Span
from hepacs_workers.stages.predict.patient_inputs import PatientInputs

_TUMOUR_BOARD = "widespread disease ({}): refer to the tumour board"


@dataclass(frozen=True)
class _Condition:
    variable: str
    broken: Callable[[Span], bool | None]
    when_broken: str
    when_unknown: str | None = None
    """None for a condition that only counts once somebody records that it is broken."""


def _yes(span: Span) -> bool | None:
    return span.above(0)


_CONDITIONS = (
    _Condition("hcc", lambda span: span.below(1), "the diagnosis is not HCC", "diagnosis of HCC"),
    _Condition("child_pugh", lambda span: span.above(0), "Child-Pugh class is not A", "Child-Pugh class A"),
    _Condition("icg_r15", lambda span: span.at_least(10), "ICG R15 is 10% or more", "ICG R15 under 10%"),
    _Condition(
        "planned_remnant", lambda span: span.at_most(40), "the remnant is 40% or less", "remnant over 40%"
    ),
    _Condition("macrovascular_invasion", _yes, "macrovascular invasion", "no macrovascular invasion"),
    _Condition("metastasis", _yes, "extrahepatic metastasis", "no metastasis"),
    _Condition("prior_therapy", _yes, "earlier therapy", "no earlier therapy"),
    _Condition("age", lambda span: span.below(18), "age under 18"),
    _Condition("tumour_count", lambda span: span.above(3), _TUMOUR_BOARD.format("more than three lesions")),
    _Condition("over_half_of_liver", _yes, _TUMOUR_BOARD.format("over half of the liver")),
    _Condition("infiltrative", _yes, _TUMOUR_BOARD.format("infiltrative")),
)


@dataclass(frozen=True)
class Eligibility:
    exclusions: list[str]
    unchecked: list[str]


def check_eligibility(case: PatientInputs) -> Eligibility:
    exclusions, unchecked = [], []
    for condition in _CONDITIONS:
        span = case.span(condition.variable)
        if span is None and condition.variable == "planned_remnant":
            span = _largest_remnant(case)
        broken = condition.broken(span) if span else None
        if broken:
            exclusions.append(condition.when_broken)
        if broken is None and condition.when_unknown:
            unchecked.append(condition.when_unknown)
        elif broken or condition.when_unknown:
            case.use(condition.variable)
    if not exclusions and _stage_excludes(case):
        exclusions.append("BCLC stage C or D")
        case.use("bclc")
    return Eligibility(exclusions, unchecked)


def _largest_remnant(case: PatientInputs) -> Span | None:
    """In per cent, of the resections that the image offers."""
    remnants = [100 * each.remnant_fraction for each in case.scan.resections] if case.scan else []
    return Span(max(remnants), max(remnants)) if remnants else None


def why_not_covered(case: PatientInputs) -> str | None:
    """Why a result must give this patient no recommendation, and no figure of survival from any model."""
    if case.scan and not case.scan.lesions:
        doubtful = "only doubtful lesions were found, and they count once a reader confirms them"
        return doubtful if case.scan.measurements.lesions else "no lesion found"
    exclusions = check_eligibility(case).exclusions
    return f"outside what the models cover: {'; '.join(exclusions)}" if exclusions else None


def _stage_excludes(case: PatientInputs) -> bool:
    """Stage C means invasion or metastasis, unless performance status alone accounts for it."""
    stage = case.record.text("bclc") if case.record.span("bclc").at_least(3) else None
    return stage is not None and not (stage == "C" and case.record.span("ecog").at_least(1))
