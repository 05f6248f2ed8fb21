"""The three soft-voting ensembles, the three models that they are compared with, and their grids."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from hepacs_export.tabular.voting import Sample, fit_network
from hepacs_workers.stages.predict.targets import DECISION

_SMALLEST_CLUSTER = 5


@dataclass(frozen=True)
class Member:
    """A classifier, and the values to try for the one setting that governs how closely it fits."""

    name: str
    fit: Callable[[Sample, float], Any]
    setting: str
    grid: tuple[float, ...]


@dataclass(frozen=True)
class EnsembleDesign:
    name: str
    members: tuple[Member, ...]
    with_cox: bool = False
    """A ridge Cox model has half of the vote, or more."""


def architecture_of(target: str, shareable: bool = False) -> EnsembleDesign:
    """For the decision or an endpoint. A `shareable` model is one to ship.

    It holds no patient's own values, and its inputs are such that the risk rises with each.
    """
    if target == DECISION:
        return EnsembleDesign(
            "DeepDMLR", (_network(32, 16, 8), _network(32, 16, 16, 8), _network(16, 16, 16))
        )
    logistic = Member("logistic regression", _logistic, "C", (0.1, 1))
    if target == "OS":
        svm = Member("RBF SVM", partial(_svm, shareable=shareable), "C", (0.1, 1))
        return EnsembleDesign("DeepSPLR", (_network(32, 16, 8), svm, logistic), with_cox=True)
    tree = Member("decision tree", partial(_tree, rising=shareable), "smallest leaf's share", (0.2, 0.08))
    return EnsembleDesign("DeepRPLR", (_network(32, 16, 8), logistic, tree), with_cox=True)


def comparators() -> tuple[EnsembleDesign, ...]:
    members = (
        Member("GBDT", _boosting, "depth", (1, 3)),
        Member("Random forest", _forest, "smallest leaf's share", (0.1, 0.02)),
        Member("XGBoost", _xgboost, "depth", (1, 3)),
    )
    return tuple(EnsembleDesign(member.name, (member,)) for member in members)


def _network(*layers: int) -> Member:
    def fit(data: Sample, penalty: float) -> Any:
        return fit_network(data, layers, penalty, steps=40, seed=sum(layers))

    return Member(f"network {'-'.join(map(str, layers))}", fit, "L2", (10, 2))


def _logistic(data: Sample, c: float) -> Any:
    return data.fit(LogisticRegression(C=c))


def _tree(data: Sample, leaf: float, rising: bool) -> Any:
    signs = [int(rising)] * data.columns.shape[1]
    return data.fit(
        DecisionTreeClassifier(
            max_depth=80, min_weight_fraction_leaf=leaf, monotonic_cst=signs, random_state=0
        )
    )


def _svm(data: Sample, c: float, shareable: bool) -> Any:
    """An SVM keeps training rows as its support vectors; a shareable one is shown only cluster means."""
    shown = _cluster_means(data) if shareable else data
    both = Sample.joined([shown, data])
    # The SVM learns from the first part, and the sigmoid that gives its probabilities from the second.
    split = np.split(np.arange(len(both.yes)), [len(shown.yes)])
    svm = SVC(C=c, gamma=0.1 / data.columns.shape[1])
    return both.fit(CalibratedClassifierCV(svm, cv=[tuple(split)], ensemble=True))


def _cluster_means(data: Sample) -> Sample:
    parts = []
    for side in (False, True):
        rows = data.yes == side
        count = min(max(rows.sum() // (4 * _SMALLEST_CLUSTER), 1), len(np.unique(data.columns[rows], axis=0)))
        clusters = KMeans(count, n_init=1, random_state=0).fit(
            data.columns[rows], sample_weight=data.weight[rows]
        )
        large = np.bincount(clusters.labels_, minlength=count) >= _SMALLEST_CLUSTER
        weight = np.bincount(clusters.labels_, data.weight[rows], count).astype(float)
        parts.append(Sample(clusters.cluster_centers_[large], np.full(large.sum(), side), weight[large]))
    return Sample.joined(parts)


def _boosting(data: Sample, depth: float) -> Any:
    return data.fit(GradientBoostingClassifier(n_estimators=40, max_depth=int(depth), random_state=0))


def _forest(data: Sample, leaf: float) -> Any:
    return data.fit(RandomForestClassifier(40, min_weight_fraction_leaf=leaf, random_state=0))


def _xgboost(data: Sample, depth: float) -> Any:
    return data.fit(XGBClassifier(n_estimators=40, learning_rate=0.1, max_depth=int(depth), n_jobs=1))
