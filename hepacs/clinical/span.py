"""What a value may be, when a laboratory gives only a bound such as "<2"."""

import math
from dataclasses import dataclass

from hepacs.clinical.variable import Comparator, Kind, Variable

# Far finer than any assay, and coarse enough to survive the rounding of a score.
_STEP = 1e-6


@dataclass(frozen=True)
class Span:
    """From `low` to `high`, both included. Each question is answered None where the span cannot tell."""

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
