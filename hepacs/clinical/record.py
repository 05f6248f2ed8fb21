"""The clinical values that hold for one patient at one scan."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hepacs.result import ClinicalInput


@dataclass(frozen=True)
class ClinicalRecord:
    """At most one value for each variable of the vocabulary, in that variable's own unit."""

    patient_id: str | None = None
    values: Mapping[str, ClinicalInput] = field(default_factory=dict)

    def number(self, name: str) -> float | None:
        return float(self.values[name].value) if name in self.values else None

    def flag(self, name: str) -> bool | None:
        return bool(self.values[name].value) if name in self.values else None

    def text(self, name: str) -> str | None:
        return str(self.values[name].value) if name in self.values else None
