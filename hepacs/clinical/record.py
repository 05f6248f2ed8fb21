"""The clinical values that hold for one patient at one scan."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from hepacs.clinical.variable import Span
from hepacs.clinical.vocabulary import VARIABLES
from hepacs.domain.result import ClinicalInput


@dataclass(frozen=True)
class ClinicalRecord:
    """At most one value for each variable of the vocabulary, in that variable's own unit."""

    patient_id: str | None = None
    values: Mapping[str, ClinicalInput] = field(default_factory=dict)
    unused: Mapping[str, str] = field(default_factory=dict)
    """For each variable that is on record but does not hold for this scan, the reason."""

    def number(self, name: str) -> float | None:
        """For a bound such as ">1210" this is its limit. A rule with a threshold must ask `span`."""
        return float(self.values[name].value) if name in self.values else None

    def flag(self, name: str) -> bool | None:
        return bool(self.values[name].value) if name in self.values else None

    def text(self, name: str) -> str | None:
        return str(self.values[name].value) if name in self.values else None

    def span(self, name: str) -> Span:
        """What the value may be. For an unknown one, that is the variable's whole plausible range."""
        variable, known = VARIABLES[name], self.values.get(name)
        return Span.of(variable, known.value, known.comparator) if known else Span(*variable.plausible)

    def filled_with(self, values: Iterable[ClinicalInput]) -> "ClinicalRecord":
        """This record, with `values` for the variables that it lacks."""
        filled = {value.name: value for value in values} | dict(self.values)
        unused = {
            name: reason for name, reason in self.unused.items() if name in self.values or name not in filled
        }
        return replace(self, values=filled, unused=unused)
