"""For which patients a cohort can speak of both operations."""

import numpy as np
from scipy.optimize import isotonic_regression

from hepacs_export.evaluation.bootstrap import Flags, Floats

_RARE = 0.05
# A shorter run of one operation at the end of the ranking is often chance.
_SHORTEST_RUN = 15


def overlap(anatomical: Flags, probability: Floats) -> tuple[float, float]:
    """The held-out probabilities of AR between which each operation was done in 5% of patients or more.

    An ensemble's probabilities level off before they reach 0 or 1, so what the surgeons really did at
    either end of its ranking is counted too.
    """
    return _rare_below(anatomical, probability), 1 - _rare_below(~anatomical, 1 - probability)


def _rare_below(had: Flags, probability: Floats) -> float:
    levels, level, patients = np.unique(probability, return_inverse=True, return_counts=True)
    rare = isotonic_regression(np.bincount(level, had) / patients, weights=patients).x < _RARE
    return max(float(levels[rare].max()), _RARE) if patients[rare].sum() >= _SHORTEST_RUN else _RARE
