"""What is checked before and after training: enough events, no leakage, and a result above chance."""

from collections.abc import Iterable

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from hepacs.domain.errors import InputError
from hepacs_export.evaluation.bootstrap import Floats, Interval
from hepacs_export.evaluation.discrimination import auc
from hepacs_export.evaluation.survival import Labels
from hepacs_export.tabular.dataset import LEAST_EVENTS, stratified_folds
from hepacs_workers.stages.predict.table_model import Columns

LEAKAGE_AUC = 0.98
# Size, AFP and the published scores foretell the outcome of a resection with an AUC or C of 0.6 to 0.75.
IMPLAUSIBLE = 0.8
"""An input is left out if its whole interval lies above this, and is suspect if its AUC does."""
IMPLAUSIBLE_MODEL = 0.85


def leaks_outcome(columns: Columns, labels: Labels) -> bool:
    """Whether a small tree on what one source column became tells the classes apart in rows new to it."""
    if min(labels.counts) < LEAST_EVENTS:  # With fewer, an honest column is often perfect by chance.
        return False
    values, yes = np.ascontiguousarray(columns[labels.known]), labels.yes[labels.known]
    score = np.zeros(len(yes))
    for fold in stratified_folds([yes], 2):
        tree = DecisionTreeRegressor(max_leaf_nodes=12, min_samples_leaf=2, random_state=0)
        tree.fit(values[~fold], yes[~fold], check_input=False)
        score[fold] = tree.predict(values[fold], check_input=False)
    return auc(Labels.certain(yes), score).value >= LEAKAGE_AUC


def strength(column: Floats, targets: Iterable[Labels]) -> Interval:
    """The column's highest AUC, in either direction, among the targets that have enough events."""
    areas = [auc(t, sign * column) for t in targets if min(t.counts) >= LEAST_EVENTS for sign in (1, -1)]
    return max(areas, key=lambda area: area.lower, default=Interval(0.5, 0, 1))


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
