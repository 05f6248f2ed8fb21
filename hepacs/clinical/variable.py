"""What a clinical variable is: its kind, units, plausible range and spellings."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import Literal

Comparator = Literal["", "<", "<=", ">", ">="]
DEFAULT_WINDOW_DAYS = 30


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
