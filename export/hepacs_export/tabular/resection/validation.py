"""Fitting the final models, and predicting each patient from models that never saw them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from joblib import Parallel, delayed
from sklearn import config_context
from threadpoolctl import threadpool_limits

from hepacs.cli.terminal import progress
from hepacs_export.evaluation.bootstrap import Flags, Floats
from hepacs_export.tabular.dataset import Dataset
from hepacs_export.tabular.resection.architectures import Architecture, architecture_of
from hepacs_export.tabular.resection.fitting import Ensemble, HeadFitter, Variant
from hepacs_workers.stages.predict.targets import DECISION, Horizon, keep_in_order

Predictions = dict[str, Floats]
"""For each head, a row for each patient: the probability of its event, and the ends of the interval."""


@dataclass(frozen=True)
class Plan:
    heads: Sequence[str]
    variants: Sequence[Variant]
    comparators: Sequence[Architecture] = ()
    shareable: bool = False
    processes: int = -1
    """-1 uses every core."""

    def compared(self, variant: Variant) -> Sequence[Architecture]:
        """Where there are radiomics, the model without them is only a fallback and is not compared."""
        fallback = not variant.radiomics and any(other.radiomics for other in self.variants)
        return () if fallback else self.comparators


@dataclass
class Trained:
    """Each by the name of the variant."""

    ensembles: dict[str, dict[str, Ensemble]] = field(default_factory=dict)
    held_out: dict[str, Predictions] = field(default_factory=dict)
    comparators: dict[str, dict[str, Predictions]] = field(default_factory=dict)

    def predict(self, variant: str, data: Dataset) -> Predictions:
        return in_order({head: ensemble.predict(data) for head, ensemble in self.ensembles[variant].items()})


def train(data: Dataset, plan: Plan, folds: Sequence[Flags]) -> Trained:
    """`folds` say who is held out in turn. The final models are fitted in the same way, to everybody."""
    tasks = [(head, rows) for head in plan.heads for rows in (*folds, None)]
    outcomes = Parallel(plan.processes, return_as="generator")(
        delayed(_fit_head)(data, plan, head, rows) for head, rows in tasks
    )
    trained = Trained()
    for fitted, (head, rows) in zip(progress("Training", outcomes, len(tasks)), tasks, strict=True):
        for variant, (own, *others) in fitted.items():
            if rows is None:
                trained.ensembles.setdefault(variant, {})[head] = own
                continue
            targets = [trained.held_out.setdefault(variant, {})]
            targets += [
                trained.comparators.setdefault(variant, {}).setdefault(o.architecture, {}) for o in others
            ]
            for target, ensemble in zip(targets, (own, *others), strict=True):
                target.setdefault(head, np.full((len(data), 3), np.nan))[rows] = ensemble.predict(data[rows])
    for by_model in (trained.held_out, *trained.comparators.values()):
        by_model.update({name: in_order(predictions) for name, predictions in by_model.items()})
    return trained


def in_order(predictions: Predictions) -> Predictions:
    """As a worker gives them: RFS never rises with time, and never exceeds OS."""
    horizons = [Horizon.of(head) for head in predictions if head != DECISION]
    survival = 1 - np.array([predictions[horizon.head].ravel() for horizon in horizons])
    ordered = zip(horizons, keep_in_order(horizons, survival), strict=True)
    return predictions | {horizon.head: 1 - row.reshape(-1, 3) for horizon, row in ordered}


def _fit_head(data: Dataset, plan: Plan, head: str, held_out: Flags | None) -> dict[str, list[Ensemble]]:
    # The arrays are small and finite by construction: threads and checks would cost more than the fits.
    with threadpool_limits(1), config_context(assume_finite=True, skip_parameter_validation=True):
        fitter = HeadFitter(data if held_out is None else data[~held_out], head)
        own = architecture_of(head, plan.shareable)
        return {
            variant.name: fitter.fit(variant, [own] if held_out is None else [own, *plan.compared(variant)])
            for variant in plan.variants
        }
