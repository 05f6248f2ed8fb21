"""The nine kinds of classifier, each with its grid."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy.special import log_expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from hepacs_export.evaluation.bootstrap import Flags
from hepacs_export.tabular.recalibration import linear_classifier, logistic_fit
from hepacs_workers.stages.predict.table_model import Columns

# An SVM's time grows with the square of its rows, and a forest's file with its leaves.
_MOST_SVM_ROWS, _MOST_LEAVES = 3000, 128
_MOST_STEPWISE_COLUMNS = 60


@dataclass(frozen=True)
class Algorithm:
    name: str
    fitter: Callable[..., Any]
    grid: Mapping[str, Sequence[float]]
    """At most two settings, in the order in which `fitter` takes them."""

    @property
    def settings(self) -> list[tuple[float, ...]]:
        return list(product(*self.grid.values()))

    def describe(self, setting: Sequence[float]) -> str:
        return ", ".join(f"{name} {value:g}" for name, value in zip(self.grid, setting, strict=True))

    def fit(self, columns: Columns, yes: Flags, setting: Sequence[float]) -> Any:
        # Their steps are limited on purpose.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return self.fitter(columns, yes.astype(int), *setting)


def _stepwise(columns: Columns, yes: Any) -> LogisticRegression:
    """Drops the weakest column for as long as that lowers the AIC. A wide table starts from its best."""
    design = np.c_[np.ones(len(yes)), columns]

    def fit(selected: list[int]) -> tuple[float, Any, Any]:
        line, information = logistic_fit(
            design[:, selected], yes, np.ones(len(yes)), np.full(len(selected), 0.01)
        )
        aic = 2 * len(selected) - 2 * log_expit(design[:, selected] @ line * (2 * yes - 1)).sum()
        return aic, line, line**2 / np.diag(np.linalg.inv(information))

    strength = np.abs((yes - yes.mean()) @ columns) / np.maximum(columns.std(axis=0), 1e-9)
    selected = [0, *(1 + np.argsort(-strength)[:_MOST_STEPWISE_COLUMNS]).tolist()]
    aic, line, wald = fit(selected)
    while len(selected) > 2:
        fewer = [each for each in selected if each != selected[1 + wald[1:].argmin()]]
        if (trial := fit(fewer))[0] >= aic:
            break
        selected, (aic, line, wald) = fewer, trial
    coefficients = np.zeros(design.shape[1])
    coefficients[selected] = line
    return linear_classifier(coefficients[1:], coefficients[0])


def _penalised(columns: Columns, yes: Any, c: float, l1_ratio: float) -> Any:
    solver = {0: "lbfgs", 1: "liblinear"}.get(l1_ratio, "saga")  # type: ignore[call-overload]
    model = LogisticRegression(
        C=c, l1_ratio=l1_ratio, solver=solver, tol=1e-3, intercept_scaling=10, random_state=0
    )
    return model.fit(columns, yes)


def _svm(columns: Columns, yes: Any, c: float, gamma: float) -> Any:
    """The sigmoid only turns margins into votes: they are calibrated on the validation folds afterwards."""
    shuffled = np.random.default_rng(0).permutation(len(yes))
    rows = np.concatenate([shuffled[yes[shuffled] == side][: _MOST_SVM_ROWS // 2] for side in (0, 1)])
    svm = SVC(C=c, gamma=gamma / columns.shape[1])
    return CalibratedClassifierCV(svm, cv=[(rows, rows)], ensemble=True).fit(columns, yes)


def _boosting(columns: Columns, yes: Any, depth: float, rate: float) -> Any:
    settings = {"max_depth": int(depth), "learning_rate": rate, "subsample": 0.5, "max_features": "sqrt"}
    return GradientBoostingClassifier(n_estimators=100, min_samples_leaf=5, random_state=0, **settings).fit(
        columns, yes
    )


def _forest(columns: Columns, yes: Any, share: float, leaf: float) -> Any:
    settings = {"max_features": share, "min_samples_leaf": int(leaf), "max_leaf_nodes": _MOST_LEAVES}
    return RandomForestClassifier(80, random_state=0, **settings).fit(columns, yes)


def _network(depth: int, columns: Columns, yes: Any, width: float, decay: float) -> Any:
    batches = -(-len(yes) // 512)
    network = MLPClassifier(
        (int(width),) * depth,
        alpha=decay,
        learning_rate_init=0.01,
        batch_size=-(-len(yes) // batches),
        max_iter=max(150 // batches, 5),
        random_state=0,
    )
    return network.fit(columns, yes)


_STRENGTHS = (0.03, 0.3, 3)
ALGORITHMS = (
    Algorithm("Logistic regression, by AIC", _stepwise, {}),
    Algorithm("Logistic regression, L1", partial(_penalised, l1_ratio=1), {"C": _STRENGTHS}),
    Algorithm("Logistic regression, L2", partial(_penalised, l1_ratio=0), {"C": _STRENGTHS}),
    Algorithm("Elastic net", _penalised, {"C": _STRENGTHS, "share of L1": (0.3, 0.7)}),
    Algorithm("RBF SVM", _svm, {"C": (0.3, 1, 4), "gamma × columns": (0.1, 0.5, 2)}),
    Algorithm("Gradient boosting", _boosting, {"depth": (1, 3), "learning rate": (0.04, 0.15)}),
    Algorithm("Random forest", _forest, {"share of columns": (0.2, 0.5), "smallest leaf": (2, 10)}),
    Algorithm("Neural network", partial(_network, 1), {"width": (4, 16), "decay": (0.1, 3)}),
    Algorithm("Deep network", partial(_network, 2), {"width": (64,), "decay": (0.3, 3)}),
)
"""The simplest first, which is the one that wins a tie."""
