"""Small networks, and the soft vote that joins classifiers."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from hepacs_export.evaluation.bootstrap import Flags, Floats
from hepacs_workers.stages.predict.table_model import Columns


def fit_network(
    columns: Columns,
    yes: Flags,
    weight: Floats,
    layers: tuple[int, ...],
    penalty: float,
    steps: int,
    seed: int,
) -> MLPClassifier:
    # Forty whole-batch steps at this rate travel as far as thousands at 0.0001, in a hundredth of the time.
    network = MLPClassifier(
        layers,
        alpha=penalty,
        learning_rate_init=0.01,
        batch_size=len(yes),
        max_iter=steps,
        n_iter_no_change=steps,
        shuffle=False,
        random_state=seed,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # It stops early on purpose.
        return network.fit(columns, yes.astype(int), sample_weight=weight)


def soft_vote(members: Mapping[str, Any], columns: Columns) -> Floats:
    return np.mean([member.predict_proba(columns)[:, 1] for member in members.values()], axis=0)
