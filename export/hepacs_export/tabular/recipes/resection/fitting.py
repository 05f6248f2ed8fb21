"""Everything that is learnt from a set of patients. It sees nobody else."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from hepacs_export.evaluation.bootstrap import Floats, Rows
from hepacs_export.tabular.dataset import Dataset, stratified_folds
from hepacs_export.tabular.recalibration import Recalibration
from hepacs_export.tabular.recipes.resection.architectures import Architecture
from hepacs_export.tabular.recipes.resection.screening import LassoPath, cox_screen, tied_to_operation
from hepacs_export.tabular.voting import Sample, balance, soft_vote
from hepacs_workers.stages.predict.calibration import Calibration
from hepacs_workers.stages.predict.scaling import Scaling
from hepacs_workers.stages.predict.table_model import Columns
from hepacs_workers.stages.predict.targets import DECISION, Horizon

INNER_FOLDS = 3


@dataclass(frozen=True)
class Variant:
    """Which inputs a set of models may use. A worker prefers the highest `preference` that it can feed."""

    name: str
    preference: int
    radiomics: bool = False
    screened_clinical: bool = False
    fixed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Ensemble:
    architecture: str
    members: dict[str, Any]
    members_text: str
    """With what the grid search chose for each."""
    scaling: Scaling
    inputs: Rows
    calibration: Calibration
    lasso: tuple[LassoPath, int] | None
    """With the penalty that had the least squared error in the inner folds."""

    @property
    def input_names(self) -> list[str]:
        return [self.scaling.names[column] for column in self.inputs]

    def columns(self, data: Dataset) -> Columns:
        return data.scaled_by(self.scaling)[:, self.inputs]

    def predict(self, data: Dataset) -> Floats:
        """For each patient, the probability of the event and the two ends of its interval."""
        return self.calibration.apply(soft_vote(self.members, self.columns(data)))


class Fitter:
    """Fits any number of heads, variants and architectures, which share its scaling, screening and LASSO.

    Inner folds choose the penalty and the grid point, and give the votes for calibration. Each of them
    repeats the scaling, the screening, LASSO and SMOTE on its own training patients.
    """

    def __init__(self, data: Dataset, heads: Sequence[str]) -> None:
        self._whole = _Part(data)
        folds = stratified_folds([*(data.labels(head).strata for head in heads), data.centre], INNER_FOLDS)
        parts = [(_Part(data[~rows]), rows) for rows in folds]
        self._inner = [(part, rows, data[rows].scaled_by(part.data.scaling)) for part, rows in parts]

    def fit(self, head: str, variant: Variant, architecture: Architecture) -> Ensemble:
        whole, penalty = self._whole, self._penalty(head) if variant.radiomics else None
        votes = [
            {value: np.zeros(len(whole.data)) for value in member.grid} for member in architecture.members
        ]
        for part, rows, columns in self._inner:
            inputs, sample = part.sample(head, variant, penalty)
            # A vote is a mean, so each member is fitted once for each of its values, whatever the others'.
            for member, by_value in zip(architecture.members, votes, strict=True):
                for value, vote in by_value.items():
                    vote[rows] = member.fit(sample, value).predict_proba(columns[:, inputs])[:, 1]
        labels, lines = whole.data.labels(head), {}
        for values in itertools.product(*votes):
            vote = np.mean([by_value[value] for by_value, value in zip(votes, values, strict=True)], axis=0)
            lines[values] = Recalibration(vote, labels, whole.data.centre)
        best = min(lines, key=lambda values: lines[values].loss)
        chosen, (inputs, sample) = (
            list(zip(architecture.members, best, strict=True)),
            whole.sample(head, variant, penalty),
        )
        members = {member.name: member.fit(sample, value) for member, value in chosen}
        text = "; ".join(f"{member.name} ({member.setting} {value:g})" for member, value in chosen)
        lasso = None if penalty is None else (whole.lasso(head), penalty)
        return Ensemble(
            architecture.name, members, text, whole.data.scaling, inputs, lines[best].pooled(), lasso
        )

    def _penalty(self, head: str) -> int:
        labels = self._whole.data.labels(head)
        errors = [
            part.lasso(head).squared_errors(columns[:, part.radiomic], labels[rows])
            for part, rows, columns in self._inner
        ]
        return int(np.sum(errors, axis=0).argmin())


class _Part:
    """One set of training patients, and the steps that are fitted to it before any classifier."""

    def __init__(self, data: Dataset) -> None:
        self.data, self.clinical, self.radiomic = (
            data,
            *map(np.flatnonzero, (data.is_clinical, ~data.is_clinical)),
        )
        self.lasso, self._screened = cache(self._lasso), cache(self._screen)

    def sample(self, head: str, variant: Variant, penalty: int | None) -> tuple[Rows, Sample]:
        """The inputs and the balanced patients. The decision takes what either endpoint's screening keeps."""
        data, labels = self.data, self.data.labels(head)
        chosen = [np.array([data.names.index(name) for name in variant.fixed], dtype=np.intp)]
        if variant.screened_clinical and head == DECISION:
            tied = self.clinical[tied_to_operation(data.columns[:, self.clinical], labels)]
            chosen.append(np.unique(np.concatenate([tied, *map(self._screened, data.follow_up)])))
        elif variant.screened_clinical:
            chosen.append(self._screened(Horizon.of(head).endpoint))
        if penalty is not None:
            chosen.append(self.radiomic[self.lasso(head).chosen(penalty)])
        inputs = np.concatenate(chosen)
        return inputs, balance(data.columns[:, inputs], labels, data.centre)

    def _lasso(self, head: str) -> LassoPath:
        return LassoPath.fit(self.data.columns[:, self.radiomic], self.data.labels(head))

    def _screen(self, endpoint: str) -> Rows:
        """On the patients of both operations."""
        columns, follow_up = self.data.columns[:, self.clinical], self.data.follow_up[endpoint]
        return self.clinical[cox_screen(columns, follow_up, self.data.centre)[1]]
