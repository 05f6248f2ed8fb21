"""Short ways to write down a variable. Lists of spellings, codes and choices are separated by commas."""

from collections.abc import Mapping
from dataclasses import replace

from hepacs.clinical.variable import Kind, Timing, Variable

Words = Mapping[str, str] | None
"""For each value, the other ways to write it."""


def _listed(text: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in text.split(",") if part.strip())


def flag(
    name: str, label: str, timing: Timing, spellings: str = "", loinc: str = "", words: Words = None
) -> Variable:
    meanings = {word: value for value, listed in (words or {}).items() for word in _listed(listed)}
    return Variable(name, label, Kind.FLAG, timing, _listed(spellings), _listed(loinc), words=meanings)


def number(
    name: str,
    label: str,
    unit: str,
    plausible: tuple[float, float],
    spellings: str = "",
    loinc: str = "",
    units: Mapping[str, float] | None = None,
    timing: Timing = Timing.CURRENT,
) -> Variable:
    named = flag(name, label, timing, spellings, loinc)
    return replace(named, kind=Kind.NUMBER, unit=unit, other_units=units or {}, plausible=plausible)


def count(
    name: str,
    label: str,
    plausible: tuple[int, int],
    spellings: str = "",
    loinc: str = "",
    words: Words = None,
    timing: Timing = Timing.CURRENT,
) -> Variable:
    named, units = flag(name, label, timing, spellings, loinc, words), ("1", "points", "score", "n")
    return replace(named, kind=Kind.COUNT, other_units=dict.fromkeys(units, 1), plausible=plausible)


def choice(
    name: str, label: str, timing: Timing, choices: str, spellings: str = "", words: Words = None
) -> Variable:
    named, listed = flag(name, label, timing, spellings, "", words), _listed(choices)
    return replace(named, kind=Kind.CHOICE, plausible=(0, len(listed) - 1), choices=listed)


def event_date(name: str, label: str, spellings: str = "") -> Variable:
    return Variable(name, label, Kind.DATE, Timing.FOLLOW_UP, _listed(spellings))
