"""What a clinical variable is: its kind, units, spellings, and the range that a value of it may lie in."""

import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import Literal

Comparator = Literal["", "<", "<=", ">", ">="]
DEFAULT_WINDOW_DAYS = 30
# Far finer than any assay, and coarse enough to survive the rounding of a score.
_STEP = 1e-6


class Kind(StrEnum):
    NUMBER = "number"
    COUNT = "whole number"
    FLAG = "yes or no"
    CHOICE = "choice"
    DATE = "date"  # Held as YYYY-MM-DD.
    SEGMENTS = "segments"  # Held as "4a,5,8".


class Timing(StrEnum):
    """Which dates of a variable hold for a scan."""

    CURRENT = "current"  # Within the window around the scan, and before any treatment.
    LASTING = "lasting"  # Of any age, but not learnt from the treatment that followed the scan.
    CONSTANT = "constant"  # Of any date.
    FINDING = "finding"  # Read from the scan, so it may be dated well after it.
    FOLLOW_UP = "follow-up"  # What happened next. Never an input of a prediction.

    @property
    def ages(self) -> bool:
        """Whether a value holds only for some time, and so needs a date."""
        return self in (Timing.CURRENT, Timing.FINDING)


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    label: str
    kind: Kind
    timing: Timing
    spellings: tuple[str, ...] = ()
    loinc: tuple[str, ...] = ()
    unit: str = ""
    other_units: Mapping[str, float] = field(default_factory=dict)
    """The factor that takes a value in each of these units to `unit`."""
    plausible: tuple[float, float] = (0, 1)
    """Wide enough for the sickest patient: a value outside it is a mistake."""
    choices: tuple[str, ...] = ()
    """From best to worst, where they have an order."""
    words: Mapping[str, str] = field(default_factory=dict)
    """Other ways to write a value, such as "multiple" for ">=2"."""

    @property
    def is_numeric(self) -> bool:
        return self.kind in (Kind.NUMBER, Kind.COUNT)

    @cached_property
    def factors(self) -> dict[str, float]:
        """The conversion factor for each accepted unit, by its `unit_key`."""
        own = {self.unit: 1.0} if self.unit else {}
        return {unit_key(unit): factor for unit, factor in {**own, **self.other_units}.items()}

    @cached_property
    def needs_unit(self) -> bool:
        """Whether a bare number could be on more than one scale."""
        return len(set(self.factors.values())) > 1


@dataclass(frozen=True)
class Span:
    """What a value may be, when a laboratory gives only a bound such as "<2". Both ends are included.

    Each question is answered None where the span cannot tell.
    """

    low: float
    high: float

    @classmethod
    def of(cls, variable: Variable, value: float | bool | str, comparator: Comparator = "") -> "Span":
        """A choice counts as its place among the choices, and yes as 1."""
        limit = variable.choices.index(str(value)) if variable.kind is Kind.CHOICE else float(value)
        if not comparator:
            return cls(limit, limit)
        lowest, highest = variable.plausible
        whole, strict = variable.kind is not Kind.NUMBER, "=" not in comparator
        if comparator.startswith("<"):
            high = (math.ceil(limit) - 1 if whole else limit - _STEP) if strict else limit
            return cls(min(lowest, high), high)
        low = (math.floor(limit) + 1 if whole else limit + _STEP) if strict else limit
        return cls(low, max(highest, low))

    def below(self, limit: float) -> bool | None:
        return _agreed(self.low < limit, self.high < limit)

    def at_most(self, limit: float) -> bool | None:
        return _agreed(self.low <= limit, self.high <= limit)

    def above(self, limit: float) -> bool | None:
        return _agreed(self.low > limit, self.high > limit)

    def at_least(self, limit: float) -> bool | None:
        return _agreed(self.low >= limit, self.high >= limit)


def _agreed(first: bool, second: bool) -> bool | None:
    return first if first == second else None


@lru_cache(maxsize=4096)
def spelling_key(text: str) -> str:
    """The same for all the ways to write a name, whatever their case, spacing, accents or punctuation."""
    text = unicodedata.normalize("NFKD", text).casefold().translate(_SIGNS)
    return re.sub(r"[\W_]+", "", text).replace("tumor", "tumour").replace("haem", "hem")


@lru_cache(maxsize=1024)
def unit_key(text: str) -> str:
    """The same for a unit in UCUM and as people write it: 10*9/L, x10^9/l, 10E9/L."""
    key = spelling_key(re.sub(r"\{[^{}]*\}", "", text))
    for pattern, replacement in _UNIT_REWRITES:
        key = pattern.sub(replacement, key)
    return key


_SIGNS = str.maketrans({"\u03bc": "u", "\u03b3": "gamma", "\u03b1": "alpha", "%": "percent"})
_UNIT_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^x?10e?(?=\d)", "10"),
        (r"^(mc|micro)", "u"),
        (r"^(k?)iu", r"\1u"),
        (r"^(k|thou|thous)(?=ul$|mm3$)", "103"),
        (r"^cells", ""),
        (r"(mm3|cumm|cmm)$", "ul"),
        (r"^(years?|yrs?|y)$", "a"),
        (r"^(seconds?|secs?)$", "s"),
        (r"^(months?|mos)$", "mo"),
        (r"^weeks?$", "wk"),
        (r"^days?$", "d"),
        (r"^(lbs|lbav|pounds?)$", "lb"),
        (r"^(ini|inch|inches)$", "in"),
        (r"^pct$", "percent"),
    )
]
