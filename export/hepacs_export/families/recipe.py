"""What a family has to say for `training` to train, measure and write it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepacs.errors import InputError
from hepacs_export.evaluation.bootstrap import Floats, Interval
from hepacs_export.evaluation.report import Report
from hepacs_export.evaluation.survival import Labels
from hepacs_export.outcomes.cohort import Patient
from hepacs_export.outcomes.dataset import Dataset
from hepacs_workers.prediction.scaling import Scaling
from hepacs_workers.prediction.table_model import Columns, Head, TableModel
from hepacs_workers.prediction.targets import Endpoint, Horizon

LEAST_EVENTS = 15
"""Of each kind, for anything that is to be learnt."""

Details = dict[str, Any]
Predictions = dict[str, Floats]
"""Each array has a row for each patient."""


@dataclass(frozen=True)
class Material:
    """The patients of one fit, and the inputs that it may choose from."""

    data: Dataset
    scaling: Scaling
    columns: Columns

    def names(self, positions: Sequence[int]) -> list[str]:
        return [self.scaling.names[position] for position in positions]


@dataclass(frozen=True)
class Fitted:
    files: dict[str, bytes]
    """ONNX graphs, by name without the suffix."""
    heads: dict[str, Head]
    details: Details
    describe: Callable[[TableModel, Report], None]
    """Adds what was learnt to the report."""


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


class Recipe(ABC):
    family: str
    name: str
    description: str
    limits: Sequence[str]
    excludes: Sequence[str] = ("child", "treated")
    """Kinds of patient that are left out of training, and so get no figure."""
    preference = 0
    keeps_giveaways = False
    """Whether an input that alone tells the answer is only named, and still used."""

    @abstractmethod
    def objection(self, patient: Patient) -> str | None:
        """Why nothing can be learnt from this patient."""

    @abstractmethod
    def dataset(self, patients: Sequence[Patient], inputs: Sequence[str]) -> Dataset:
        """`inputs`, and any further columns that only measuring needs."""

    @abstractmethod
    def candidates(self, features: Sequence[str]) -> Sequence[str]:
        """The inputs that it may use, in a cohort with these radiomic features."""

    @abstractmethod
    def plan(self, data: Dataset, usable: Sequence[str]) -> Details:
        """The outputs that the cohort's counts allow. Raises InputError if they allow none."""

    @abstractmethod
    def targets(self, data: Dataset, plan: Details) -> Mapping[str, Labels]:
        """The yeses and noes that are to be learnt. Folds share them out, and no input may give one away."""

    @abstractmethod
    def fit(self, material: Material, plan: Details) -> Fitted: ...

    @abstractmethod
    def predict(self, model: TableModel, columns: Columns) -> Predictions: ...

    @abstractmethod
    def measure(self, data: Dataset, predictions: Predictions, plan: Details, report: Report) -> Figures:
        """Adds its pictures and further tables to the report."""


def require_events(labels: Labels, what: str, advice: str, least: int = LEAST_EVENTS) -> None:
    if min(labels.counts) < least:
        yes, no = labels.counts
        raise InputError(
            f"Too few events: {yes} patients with {what}, and {no} known to be without. "
            f"It takes {least} of each. {advice}"
        )


def not_resected(patient: Patient) -> str | None:
    """A cohort that names no treatment is taken to be of resections."""
    return None if patient.treatment in (None, "resection") else "another first treatment than resection"


def p_value(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def gain_sentence(figures: Figures) -> str:
    if figures.gain is None:
        return f"The cohort cannot give its baseline, {figures.baseline}."
    return f"Gain over the baseline, {figures.baseline}: {figures.gain:+.3f}."


def is_above_chance(area: Interval) -> bool:
    """Rounded, as a model that gives everybody the same has an interval of no width at about one half."""
    return round(area.lower, 3) > 0.5


def status_by(data: Dataset, endpoint: Endpoint, months: int) -> Labels:
    """Who had the event by then. A centre that followed nobody so long would show only its events."""
    labels = data.labels(Horizon(endpoint, months, "any").head)
    reaching = np.isin(data.centre, data.centre[labels.known & ~labels.yes])
    return Labels(labels.yes, labels.weight * reaching) if reaching.any() else labels
