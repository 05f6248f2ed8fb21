"""Kinds of patient that a cohort may lack. Its models then say nothing of them, whatever their inputs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from hepacs.clinical.record import ClinicalRecord


@dataclass(frozen=True)
class PatientKind:
    phrase: str
    """Follows "patients with"."""
    variable: str
    includes: Callable[[ClinicalRecord], bool | None]
    is_grave: bool = False
    """A cohort that does not record it is taken not to hold it."""


def _grave(phrase: str, variable: str, least: float = 1) -> PatientKind:
    return PatientKind(phrase, variable, lambda record: record.span(variable).at_least(least), is_grave=True)


def _beyond_early(record: ClinicalRecord) -> bool | None:
    count, size = record.span("tumour_count"), record.span("tumour_size")
    return record.span("bclc").at_least(2) or count.above(3) or (count.above(1) and size.above(3))


# Bundles keep these keys.
KINDS = {
    "child": PatientKind("an age under 18", "age", lambda record: record.span("age").below(18), True),
    "single": PatientKind("one tumour", "tumour_count", lambda record: record.span("tumour_count").below(2)),
    "several": PatientKind(
        "several tumours", "tumour_count", lambda record: record.span("tumour_count").above(1)
    ),
    "beyond_early": PatientKind("more than early-stage disease", "tumour_count", _beyond_early),
    "invasion": _grave("macrovascular invasion", "macrovascular_invasion"),
    "metastasis": _grave("metastasis", "metastasis"),
    "child_pugh_c": _grave("Child-Pugh class C", "child_pugh", 2),
    "child_pugh_b": _grave("Child-Pugh class B or C", "child_pugh"),
    "unwell": _grave("a performance status of 2 or worse", "ecog", 2),
    "treated": _grave("earlier therapy", "prior_therapy"),
}


def kind_among(kinds: Iterable[str], record: ClinicalRecord) -> str | None:
    """The phrase for the first of `kinds` that the patient is known to be of."""
    return next((KINDS[kind].phrase for kind in kinds if KINDS[kind].includes(record)), None)
