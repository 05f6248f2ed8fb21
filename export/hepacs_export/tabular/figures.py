"""Whether there are enough events to judge a model, and the verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hepacs.domain.errors import InputError
from hepacs_export.evaluation.bootstrap import Interval
from hepacs_export.evaluation.survival import Labels
from hepacs_export.tabular.dataset import LEAST_EVENTS


@dataclass(frozen=True)
class Figures:
    """How a model did on patients that it had not seen."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    for_manifest: dict[str, Any]
    beats_chance: bool
    baseline: str
    gain: Interval | None = None
    """Over the baseline. None if the cohort cannot give one."""

    @property
    def gain_sentence(self) -> str:
        if self.gain is None:
            return f"The cohort cannot give its baseline, {self.baseline}."
        return f"Gain over the baseline, {self.baseline}: {self.gain:+.3f}."


def require_events(labels: Labels, what: str, advice: str, least: int = LEAST_EVENTS) -> None:
    if min(labels.counts) < least:
        yes, no = labels.counts
        raise InputError(
            f"Too few events: {yes} patients with {what}, and {no} known to be without. "
            f"It takes {least} of each. {advice}"
        )


def is_above_chance(area: Interval) -> bool:
    """Rounded, as a model that gives everybody the same has an interval of no width at about one half."""
    return round(area.lower, 3) > 0.5
