"""Finding a column that gives the answer away, which a model would learn in place of anything useful."""

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from hepacs_export.evaluation.discrimination import auc
from hepacs_export.evaluation.survival import Labels
from hepacs_export.tabular.dataset import stratified_folds
from hepacs_workers.stages.predict.table_model import Columns

LEAKAGE_AUC = 0.98
# With fewer of a class, an honest column is often perfect by chance.
_LEAST = 15


def leaks_outcome(columns: Columns, labels: Labels) -> bool:
    """Whether a small tree on what one source column became tells the classes apart in rows new to it."""
    if min(labels.counts) < _LEAST:
        return False
    values, yes = np.ascontiguousarray(columns[labels.known]), labels.yes[labels.known]
    score = np.zeros(len(yes))
    for fold in stratified_folds([yes], 2):
        tree = DecisionTreeRegressor(max_leaf_nodes=12, min_samples_leaf=2, random_state=0)
        tree.fit(values[~fold], yes[~fold], check_input=False)
        score[fold] = tree.predict(values[fold], check_input=False)
    return auc(Labels.certain(yes), score).value >= LEAKAGE_AUC
