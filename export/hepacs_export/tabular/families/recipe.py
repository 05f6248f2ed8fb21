"""What a family has to say for `training` to train, measure and write it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hepacs_export.cohorts.table import Patient
from hepacs_export.evaluation.bootstrap import Floats
from hepacs_export.evaluation.report import Report
from hepacs_export.evaluation.survival import Labels
from hepacs_export.tabular.dataset import Dataset
from hepacs_export.tabular.figures import Figures
from hepacs_workers.stages.predict.table_model import Columns, Head, TableModel

Details = dict[str, Any]
Predictions = dict[str, Floats]
"""Each array has a row for each patient."""


@dataclass(frozen=True)
class Fitted:
    files: dict[str, bytes]
    """ONNX graphs, by name without the suffix."""
    heads: dict[str, Head]
    details: Details
    describe: Callable[[TableModel, Report], None]
    """Adds what was learnt to the report."""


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
        """`inputs`, with whatever else it needs of each patient set aside."""

    @abstractmethod
    def candidates(self, features: Sequence[str]) -> Sequence[str]:
        """The inputs that it may use, in a cohort with these radiomic features."""

    @abstractmethod
    def plan(self, data: Dataset) -> Details:
        """The outputs that the cohort's counts allow. Raises InputError if they allow none."""

    @abstractmethod
    def targets(self, data: Dataset, plan: Details) -> Mapping[str, Labels]:
        """The yeses and noes that are to be learnt. Folds share them out, and no input may give one away."""

    @abstractmethod
    def fit(self, data: Dataset, plan: Details) -> Fitted: ...

    @abstractmethod
    def predict(self, model: TableModel, columns: Columns) -> Predictions: ...

    @abstractmethod
    def measure(self, data: Dataset, predictions: Predictions, plan: Details, report: Report) -> Figures:
        """Adds its pictures and further tables to the report."""


def not_resected(patient: Patient) -> str | None:
    """A cohort that names no treatment is taken to be of resections."""
    return None if patient.treatment in (None, "resection") else "another first treatment than resection"
