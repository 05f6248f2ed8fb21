"""Which variable a laboratory's code stands for, in HL7, FHIR and exported tables."""

import re
from collections.abc import Iterable, Mapping, Sequence

from hepacs.clinical.variable import Variable
from hepacs.clinical.vocabulary import LABORATORY, VARIABLES, variables_called
from hepacs.domain import codes

_LOINC = re.compile(r"\d{3,6}-\d")
_BY_LOINC = {code: variable for variable in VARIABLES.values() for code in variable.loinc}
_VERDICTS = dict.fromkeys(("POS", "DET", "RR"), "yes") | dict.fromkeys(("NEG", "ND", "NR"), "no")
_NOT_BLOOD = re.compile(
    r"urin|fluid|ascit|peritoneal|pleural|drain|dialysate|stool|f(a)?ec(es|al)|amnio|\b(ur|csf|fld|bile)\b",
    re.IGNORECASE,
)


def is_loinc(code: str) -> bool:
    return _LOINC.fullmatch(code) is not None


def is_other_than_blood(description: str) -> bool:
    """Albumin in ascites, or sodium in urine, often goes by the same name as in serum."""
    return _NOT_BLOOD.search(description) is not None


def verdict_of(interpretations: Iterable[str]) -> str:
    """For serology that comes as the assay's signal, whose cut-off only the laboratory knows."""
    return next((_VERDICTS[code] for code in interpretations if code in _VERDICTS), "")


def variables_coded(
    codings: Sequence[codes.Code], site_codes: Mapping[str, str], specimen: str = ""
) -> tuple[Variable, ...]:
    """By the site's own list of codes, or else by LOINC, or else by the usual name of a blood test."""
    for coding in codings:
        if coding.value in site_codes:
            name = site_codes[coding.value]
            return (VARIABLES[name],) if name else ()
        if coding.scheme in (codes.SCHEME, codes.SCHEME_URI):
            return (VARIABLES[coding.value],) if coding.value in VARIABLES else ()
    # A LOINC code that is not in the vocabulary names another test, whatever the text beside it says.
    if loinc := [coding.value for coding in codings if is_loinc(coding.value)]:
        return next(((_BY_LOINC[code],) for code in loinc if code in _BY_LOINC), ())
    names = [text[:200] for coding in codings for text in (coding.value, coding.meaning)]
    if is_other_than_blood(" ".join([specimen, *names])):
        return ()
    return next((found for found in map(variables_called, names) if found and found[0] in LABORATORY), ())
