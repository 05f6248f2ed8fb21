"""Random forests for a yes or no and for survival, with out-of-bag votes and the choice of variables.

Both are regression trees. On a yes or no, squared error is Gini impurity. On log-rank scores it is the
log-rank score rule of Hothorn and Lausen, and each leaf then holds its patients' Kaplan-Meier curve.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray
from onnx import helper
from sklearn.tree import DecisionTreeRegressor

from hepacs_export.evaluation.bootstrap import Floats, Rows
from hepacs_export.evaluation.survival import FollowUp
from hepacs_export.tabular.onnx_export import checked_graph, with_splits
from hepacs_workers.stages.predict.table_model import Columns

_TREES = 80
_SMALLEST_LEAVES = (8, 25)
_MOST_LEAVES = 32
_LEAST_FREQUENCY = 0.55

LeafValues = Callable[[Rows, NDArray[np.intp], int], Floats]
"""From each patient's node, their count in the resample and the number of nodes, to each node's classes."""


@dataclass(frozen=True)
class Forest:
    trees: list[Any]
    bags: NDArray[np.intp]
    """For each tree, how often each patient is in its bootstrap resample."""
    columns: Columns
    target: Floats

    @classmethod
    def grow(cls, columns: Columns, target: Floats, smallest_leaf: int = _SMALLEST_LEAVES[0]) -> "Forest":
        columns, count = np.ascontiguousarray(columns), len(target)
        bags = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _TREES)
        settings = {
            "min_samples_leaf": min(smallest_leaf, max(count // 10, 3)),
            "max_leaf_nodes": _MOST_LEAVES,
            "max_features": int(np.ceil(np.sqrt(columns.shape[1]))),
            "random_state": np.random.RandomState(0),
        }
        with sklearn.config_context(skip_parameter_validation=True, assume_finite=True):
            trees = [
                DecisionTreeRegressor(**settings)
                .fit(columns, target, bag.astype(float), check_input=False)
                .tree_
                for bag in bags
            ]
        return cls(trees, bags, columns, target)

    @classmethod
    def tuned(cls, columns: Columns, target: Floats) -> "Forest":
        """With the size of leaf that has the least out-of-bag error."""

        def error(forest: Forest) -> float:
            votes = forest.out_of_bag([tree.value[:, 0] for tree in forest.trees])[:, 0]
            return float(((votes - target) ** 2).sum())

        return min((cls.grow(columns, target, leaf) for leaf in _SMALLEST_LEAVES), key=error)

    def leaves(self, values: LeafValues) -> list[Floats]:
        return [
            values(tree.apply(self.columns), bag, tree.node_count)
            for tree, bag in zip(self.trees, self.bags, strict=True)
        ]

    def votes(self, leaves: Sequence[Floats], columns: Columns) -> Floats:
        """By tree, row and class."""
        return np.array([table[tree.apply(columns)] for tree, table in zip(self.trees, leaves, strict=True)])

    def out_of_bag(self, leaves: Sequence[Floats]) -> Floats:
        """For each patient, the mean vote of the trees that did not see them."""
        unseen = (self.bags == 0)[..., None]
        return (self.votes(leaves, self.columns) * unseen).sum(axis=0) / np.maximum(unseen.sum(axis=0), 1)

    def importances(self) -> Floats:
        """By tree and column: how much the out-of-bag error rises when the column is shuffled."""
        random, width, found = np.random.default_rng(0), self.columns.shape[1], []
        for tree, bag in zip(self.trees, self.bags, strict=True):
            unseen = self.columns[bag == 0]
            trials = np.repeat(unseen[None], width + 1, axis=0)
            trials[np.arange(width), :, np.arange(width)] = random.permutation(unseen).T
            votes = tree.value[tree.apply(trials.reshape(-1, width)), 0, 0].reshape(width + 1, -1)
            errors = ((votes - self.target[bag == 0]) ** 2).sum(axis=1) / max(len(unseen), 1)
            found.append(errors[:-1] - errors[-1])
        return np.array(found)

    def export(self, leaves: Sequence[Floats]) -> bytes:
        """The mean vote as ONNX, checked on the patients and on either side of every threshold."""
        nodes: dict[str, Any] = {}
        for number, (tree, table) in enumerate(zip(self.trees, leaves, strict=True)):
            is_leaf, classes = tree.feature < 0, table.shape[1]
            # scikit-learn compares with a float64; the float32 at or below it parts the same values.
            thresholds = tree.threshold.astype(np.float32)
            thresholds = np.where(thresholds > tree.threshold, np.nextafter(thresholds, -np.inf), thresholds)
            for name, values in {
                "nodes_treeids": np.full(tree.node_count, number),
                "nodes_nodeids": np.arange(tree.node_count),
                "nodes_featureids": tree.feature.clip(0),
                "nodes_values": thresholds,
                "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
                "nodes_truenodeids": tree.children_left.clip(0),
                "nodes_falsenodeids": tree.children_right.clip(0),
                "target_treeids": np.full(is_leaf.sum() * classes, number),
                "target_nodeids": np.repeat(np.flatnonzero(is_leaf), classes),
                "target_ids": np.tile(np.arange(classes), is_leaf.sum()),
                "target_weights": table[is_leaf].ravel(),
            }.items():
                nodes.setdefault(name, []).extend(values.tolist())
        node = helper.make_node(
            "TreeEnsembleRegressor",
            ["columns"],
            ["probabilities"],
            domain="ai.onnx.ml",
            n_targets=classes,
            aggregate_function="AVERAGE",
            **nodes,
        )
        rows = with_splits(self.trees, self.columns)
        return checked_graph([node], {}, rows, self.votes(leaves, rows).mean(axis=0), "forest")


@dataclass(frozen=True)
class Selection:
    """The arrays have a value for each column; the frequency is NaN where the first step dropped it."""

    selected: list[int]
    importance: Floats
    frequency: Floats


def select_variables(columns: Columns, target: Floats, most: int) -> Selection:
    """First the `most` important in a forest; then, in a forest of those, the ones that help in most of its
    bootstrap resamples. The most important always stays.
    """
    importance = Forest.grow(columns, target).importances().mean(axis=0)
    ranked = np.argsort(-importance, kind="stable")[:most]
    rises = Forest.grow(columns[:, ranked], target).importances()
    frequency = np.full(len(importance), np.nan)
    # A tree that never splits on a column says nothing of it.
    frequency[ranked] = (rises > 0).sum(axis=0) / np.maximum((rises != 0).sum(axis=0), _TREES / 4)
    helps = (frequency >= _LEAST_FREQUENCY) & (importance > 0)
    return Selection(
        [int(each) for each in ranked if helps[each] or each == ranked[0]], importance, frequency
    )


def class_shares(yes: NDArray[np.bool_]) -> LeafValues:
    def values(node: Rows, bag: NDArray[np.intp], nodes: int) -> Floats:
        share = np.bincount(node, bag * yes, nodes) / np.maximum(np.bincount(node, bag, nodes), 1)
        return np.c_[1 - share, share]

    return values


def times_of_death(follow_up: FollowUp, horizons: Sequence[int]) -> LeafValues:
    """The classes are death by each horizon and after the one before it, and then being alive at the last."""
    steps = horizons[-1] + 2
    month = np.ceil(follow_up.months).clip(0, steps - 1).astype(int)

    def values(node: Rows, bag: NDArray[np.intp], nodes: int) -> Floats:
        deaths, leaving = (
            np.bincount(node * steps + month, weight, nodes * steps).reshape(nodes, steps)
            for weight in (bag * follow_up.event, bag)
        )
        at_risk = np.cumsum(leaving[:, ::-1], axis=1)[:, ::-1]
        survival = np.cumprod(1 - deaths / np.maximum(at_risk, 1), axis=1)[:, horizons]
        return -np.diff(survival, axis=1, prepend=1, append=0)

    return values
