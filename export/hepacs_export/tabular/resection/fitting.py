"""Everything that is learnt from a set of patients, for one head. It sees nobody else."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hepacs_export.evaluation.bootstrap import Flags, Floats, Rows
from hepacs_export.tabular.dataset import Dataset, stratified_folds
from hepacs_export.tabular.recalibration import Recalibration
from hepacs_export.tabular.resection.architectures import Architecture
from hepacs_export.tabular.resection.balancing import Balanced, balance
from hepacs_export.tabular.resection.screening import LassoPath, cox_screen, tied_to_operation
from hepacs_export.tabular.voting import soft_vote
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
class LassoChoice:
    path: LassoPath
    penalty: int
    """The one with the least squared error in the inner folds."""


@dataclass(frozen=True)
class Ensemble:
    architecture: str
    members: dict[str, Any]
    members_text: str
    """With what the grid search chose for each."""
    scaling: Scaling
    inputs: Rows
    calibration: Calibration
    lasso: LassoChoice | None

    @property
    def input_names(self) -> list[str]:
        return [self.scaling.names[column] for column in self.inputs]

    def columns(self, data: Dataset) -> Columns:
        return data.scaled_by(self.scaling)[:, self.inputs]

    def predict(self, data: Dataset) -> Floats:
        """For each patient, the probability of the event and the two ends of its interval."""
        return self.calibration.apply(soft_vote(self.members, self.columns(data)))


class HeadFitter:
    """Fits any number of variants and architectures, which share its scaling, screening and LASSO.

    Inner folds choose the penalty and the grid point, and give the votes for calibration. Each of them
    repeats the scaling, the screening, LASSO and SMOTE on its own training patients.
    """

    def __init__(self, data: Dataset, head: str) -> None:
        self._whole = _Part(data, head)
        labels = self._whole.labels
        held_out = stratified_folds([labels.known, labels.yes, data.centre], INNER_FOLDS)
        parts = [_Part(data[~rows], head) for rows in held_out]
        self._inner = [
            (part, rows, data[rows].scaled_by(part.data.scaling))
            for part, rows in zip(parts, held_out, strict=True)
        ]

    @cached_property
    def lasso(self) -> LassoChoice:
        whole = self._whole
        errors = [
            part.lasso.squared_errors(columns[:, part.radiomic], whole.labels[rows])
            for part, rows, columns in self._inner
        ]
        return LassoChoice(whole.lasso, int(np.sum(errors, axis=0).argmin()))

    def fit(self, variant: Variant, architectures: Sequence[Architecture]) -> list[Ensemble]:
        lasso = self.lasso if variant.radiomics else None
        folds = []
        for part, rows, columns in self._inner:
            inputs = part.inputs(variant, lasso)
            folds.append((part.balanced(inputs), rows, columns[:, inputs]))
        inputs = self._whole.inputs(variant, lasso)
        balanced = self._whole.balanced(inputs)
        ensembles = []
        for architecture in architectures:
            values, calibration = self._search(architecture, folds)
            chosen = list(zip(architecture.members, values, strict=True))
            members = {member.name: member.fit(balanced, value) for member, value in chosen}
            text = "; ".join(f"{member.name} ({member.setting} {value:g})" for member, value in chosen)
            scaling = self._whole.data.scaling
            ensembles.append(Ensemble(architecture.name, members, text, scaling, inputs, calibration, lasso))
        return ensembles

    def _search(
        self, architecture: Architecture, folds: list[tuple[Balanced, Flags, Columns]]
    ) -> tuple[tuple[float, ...], Calibration]:
        """A vote is a mean, so each member is fitted once for each of its values, whatever the others'."""
        whole = self._whole
        votes = [
            {value: np.zeros(len(whole.data)) for value in member.grid} for member in architecture.members
        ]
        for member, by_value in zip(architecture.members, votes, strict=True):
            for value, (balanced, rows, columns) in itertools.product(member.grid, folds):
                by_value[value][rows] = member.fit(balanced, value).predict_proba(columns)[:, 1]
        lines = {}
        for values in itertools.product(*votes):
            vote = np.mean([by_value[value] for by_value, value in zip(votes, values, strict=True)], axis=0)
            lines[values] = Recalibration(vote, whole.labels, whole.data.centre)
        best = min(lines, key=lambda values: lines[values].loss)
        return best, lines[best].pooled()


class _Part:
    """One set of training patients, and the steps that are fitted to it before any classifier."""

    def __init__(self, data: Dataset, head: str) -> None:
        self.data, self.head, self.labels = data, head, data.labels(head)
        self.radiomic = np.flatnonzero(~data.is_clinical)

    @cached_property
    def lasso(self) -> LassoPath:
        return LassoPath.fit(self.data.columns[:, self.radiomic], self.labels)

    @cached_property
    def screened(self) -> Rows:
        """Screening uses the patients of both operations. The decision takes what either endpoint keeps."""
        clinical = np.flatnonzero(self.data.is_clinical)
        columns = self.data.columns[:, clinical]
        endpoints = list(self.data.follow_up) if self.head == DECISION else [Horizon.of(self.head).endpoint]
        kept = [
            cox_screen(columns, self.data.follow_up[endpoint], self.data.centre)[1] for endpoint in endpoints
        ]
        if self.head == DECISION:
            kept.append(tied_to_operation(columns, self.labels))
        return clinical[np.unique(np.concatenate(kept))]

    def inputs(self, variant: Variant, choice: LassoChoice | None) -> Rows:
        chosen = [np.array([self.data.names.index(name) for name in variant.fixed], dtype=np.intp)]
        if variant.screened_clinical:
            chosen.append(self.screened)
        if choice:
            chosen.append(self.radiomic[self.lasso.chosen(choice.penalty)])
        return np.concatenate(chosen)

    def balanced(self, inputs: Rows) -> Balanced:
        return balance(self.data.columns[:, inputs], self.labels, self.data.centre)
