"""Which variable a laboratory's code stands for, in HL7, FHIR and exported tables."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hepacs.clinical.variable import Variable, spelling_key
from hepacs.clinical.vocabulary import LABORATORY, VARIABLES, variables_called
from hepacs.domain import codes

UNKNOWN_CODE = "the code is not known"
NOT_BLOOD = "the specimen is not known to be blood"
UNREADABLE = "its value, unit or date cannot be read"

_LOINC = re.compile(r"\d{3,6}-\d")
_BY_LOINC = {code: variable for variable in VARIABLES.values() for code in variable.loinc}
# HL7's table 0078. For serology, abnormal and high can only mean reactive.
_POSITIVE, _NEGATIVE = ("POS", "DET", "RR", "WR", "A", "AA", "H", "HH"), ("NEG", "ND", "NR")
_VERDICTS = dict.fromkeys(_POSITIVE, "yes") | dict.fromkeys(_NEGATIVE, "no")
_BLOOD = {
    *("ser", "plas", "serpl", "bld", "blda", "bldc", "bldv", "wb", "ppp", "prp"),  # HL7's table 0487
    *("119297000", "119364003", "119361006", "122555007", "122552005", "122554006", "258580003"),  # SNOMED CT
    *("blood", "serum", "plasma", "blut", "vollblut", "sang", "sangre", "suero", "siero", "sangue", "bloed"),
    *("血清", "血浆", "血漿", "全血", "血液", "静脉血"),
}
_QUALIFIERS = {
    *("specimen", "sample", "venous", "arterial", "capillary", "whole", "peripheral", "platelet", "poor"),
    *("edta", "citrate", "citrated", "citrat", "heparin", "lithium", "or", "in", "im", "with", "level"),
}
_OTHER_FLUID = re.compile(
    r"urin|harn|fluid|liqu|asc[ií]t|aszit|periton|pleur|pun[ck]t|drain|dialys|stool|f(a)?ec(es|al)|amnio|"
    r"腹水|胸水|尿|\b(ur|csf|fld|prt|bile|cord)\b",
    re.IGNORECASE,
)


class UnreadTest(NamedTuple):
    """A kind of result that arrived and was not stored. Nothing in it is a patient's."""

    code: str
    name: str
    specimen: str
    reason: str

    @classmethod
    def of(cls, codings: Sequence[codes.Code], specimen: Sequence[str], reason: str) -> "UnreadTest":
        first = next((each for each in codings if each.value), codings[0])
        return cls(first.value, first.meaning, " / ".join(filter(None, specimen)), reason)


def is_loinc(code: str) -> bool:
    return _LOINC.fullmatch(code) is not None


def is_of_blood(
    specimen: Sequence[str], name: str = "", context: str = "", site_specimens: Iterable[str] = ()
) -> bool:
    """Whether a test that goes by a blood test's code is one. Albumin in ascites often shares it.

    `specimen` holds the codes and texts of its type, of which one must be known as blood. Without any, a
    test whose `name` has other words may be of anything. `context`, such as the order's name, can only
    object.
    """
    given = [text[:200] for text in specimen if text]
    if _OTHER_FLUID.search(" ".join([*given, name, "" if given else context])):
        return False
    if not given:
        rest = [word for word in _words(name) if word not in _BLOOD and word not in _QUALIFIERS]
        return len(rest) <= 1 or bool(variables_called("".join(rest)))
    is_sites = not {spelling_key(each) for each in site_specimens}.isdisjoint(map(spelling_key, given))
    return is_sites or any(set() < set(_words(text)) - _QUALIFIERS <= _BLOOD for text in given)


def verdict_of(interpretations: Iterable[str]) -> str:
    """For serology that comes as the assay's signal, whose cut-off the laboratory knows best."""
    return next((_VERDICTS[code] for code in interpretations if code in _VERDICTS), "")


def variables_coded(
    codings: Sequence[codes.Code],
    site_codes: Mapping[str, str],
    specimen: Sequence[str] = (),
    context: str = "",
    site_specimens: Iterable[str] = (),
) -> tuple[Variable, ...] | UnreadTest:
    """By the site's own list of codes, or else by LOINC, or else by the usual name of a blood test.

    Gives no variable for a code that the site ignores, or that is of hepacs's own reports.
    """
    variables, name = _listed(codings, site_codes), ""
    # A LOINC code that is not in the vocabulary names another test, whatever the text beside it says.
    if variables is None and (loinc := [coding.value for coding in codings if is_loinc(coding.value)]):
        variables, context = next(((_BY_LOINC[code],) for code in loinc if code in _BY_LOINC), None), ""
    elif variables is None:
        called = (variables_called(text[:200]) for each in codings for text in (each.value, each.meaning))
        variables = next((found for found in called if found and found[0] in LABORATORY), None)
        name = next((each.meaning[:200] for each in codings if each.meaning), "")
    if variables is None:
        return UnreadTest.of(codings, specimen, UNKNOWN_CODE)
    if variables and variables[0] in LABORATORY and not is_of_blood(specimen, name, context, site_specimens):
        return UnreadTest.of(codings, specimen, NOT_BLOOD)
    return variables


def _listed(codings: Sequence[codes.Code], site_codes: Mapping[str, str]) -> tuple[Variable, ...] | None:
    for coding in codings:
        if coding.value in site_codes or coding.scheme in (codes.SCHEME, codes.SCHEME_URI):
            name = site_codes.get(coding.value, coding.value)
            return (VARIABLES[name],) if name in VARIABLES else ()
    return None


def _words(text: str) -> list[str]:
    return [spelling_key(word) for word in re.findall(r"[^\W_]+", text)]
