"""Short ways to write down a variable. Lists of spellings, codes and choices are separated by commas."""

from collections.abc import Mapping

from hepacs.clinical.variable import Kind, Timing, Variable


def _listed(text: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in text.split(",") if part.strip())


def _words(meanings: Mapping[str, str] | None) -> dict[str, str]:
    return {word: value for value, words in (meanings or {}).items() for word in _listed(words)}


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
    return Variable(
        name, label, Kind.NUMBER, timing, _listed(spellings), _listed(loinc), unit, units or {}, plausible
    )


def count(
    name: str,
    label: str,
    plausible: tuple[int, int],
    spellings: str = "",
    loinc: str = "",
    words: Mapping[str, str] | None = None,
    timing: Timing = Timing.CURRENT,
) -> Variable:
    return Variable(
        name,
        label,
        Kind.COUNT,
        timing,
        _listed(spellings),
        _listed(loinc),
        other_units={"1": 1, "points": 1, "score": 1, "n": 1},
        plausible=plausible,
        words=_words(words),
    )


def flag(
    name: str,
    label: str,
    timing: Timing,
    spellings: str = "",
    loinc: str = "",
    words: Mapping[str, str] | None = None,
) -> Variable:
    return Variable(name, label, Kind.FLAG, timing, _listed(spellings), _listed(loinc), words=_words(words))


def choice(
    name: str,
    label: str,
    timing: Timing,
    choices: str,
    spellings: str = "",
    words: Mapping[str, str] | None = None,
) -> Variable:
    listed = _listed(choices)
    return Variable(
        name,
        label,
        Kind.CHOICE,
        timing,
        _listed(spellings),
        plausible=(0, len(listed) - 1),
        choices=listed,
        words=_words(words),
    )


def event_date(name: str, label: str, spellings: str = "") -> Variable:
    return Variable(name, label, Kind.DATE, Timing.FOLLOW_UP, _listed(spellings))
