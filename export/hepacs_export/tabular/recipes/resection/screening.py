"""Choosing inputs: Cox screening of the clinical variables, and LASSO over the radiomic features."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path

from hepacs_export.evaluation.bootstrap import Floats, Rows
from hepacs_export.evaluation.cox import fit_cox, univariate_p_values
from hepacs_export.evaluation.survival import FollowUp, Labels
from hepacs_workers.stages.predict.table_model import Columns

SCREENING_LEVEL = 0.1
PENALTIES = np.geomspace(0.95, 0.2, 14)
"""LASSO penalties, as shares of the one at which the first feature enters."""
STEP_MONTHS = 3
"""The Cox models that are fitted in every inner fold count time in quarters."""
_OPERATION_LEVEL = 0.01
_RELAXED_RIDGE = 1.0


def cox_screen(columns: Columns, follow_up: FollowUp, centre: NDArray[np.str_]) -> tuple[Rows, Rows]:
    """The columns that pass alone, and those of them that also pass together. The best always stays."""
    follow_up = follow_up.in_steps(STEP_MONTHS)
    entered = _passing(univariate_p_values(columns, follow_up, centre))
    return entered, entered[_passing(fit_cox(columns[:, entered], follow_up, centre).p_values)]


def tied_to_operation(columns: Columns, labels: Labels, level: float = _OPERATION_LEVEL) -> Rows:
    """The columns that differ between the two operations, the most first."""
    values, anatomical = columns[labels.known], labels.yes[labels.known]
    spread = np.maximum(values.std(axis=0) * anatomical.std(), 1e-9)
    z = (anatomical - anatomical.mean()) @ values / spread / np.sqrt(len(values))
    return np.argsort(-np.abs(z))[: (2 * stats.norm.sf(np.abs(z)) < level).sum()]


@dataclass(frozen=True)
class LassoPath:
    """Least squares on a target, which may be NaN. Each array has a column for each of `PENALTIES`."""

    coefficients: Floats
    relaxed: Floats
    """The same features refitted with no shrinkage, which is how an ensemble will use them."""
    intercepts: Floats

    @classmethod
    def fit(cls, columns: Columns, target: Floats) -> "LassoPath":
        values, known = columns[np.isfinite(target)].astype(float), target[np.isfinite(target)]
        means, rate = values.mean(axis=0), known.mean()
        x, y = np.asfortranarray(values - means), known - rate
        alphas = PENALTIES * np.abs(y @ x).max() / len(y)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            # Near-copies among the features slow the last digits, which do not change what is chosen.
            coefficients = lasso_path(x, y, alphas=alphas, precompute=False, tol=1e-3, check_input=False)[1]
        relaxed = np.zeros_like(coefficients)
        for penalty, selected in enumerate(coefficients.T != 0):
            gram = x[:, selected].T @ x[:, selected] + _RELAXED_RIDGE * np.eye(selected.sum())
            relaxed[selected, penalty] = np.linalg.solve(gram, y @ x[:, selected])
        return cls(coefficients, relaxed, rate - means @ relaxed)

    def squared_errors(self, columns: Columns, target: Floats) -> Floats:
        """For each penalty, the sum over these patients.

        Judged by its shrunken coefficients, LASSO would let in noise just to shrink the true ones less.
        """
        return np.nansum((columns @ self.relaxed + self.intercepts - target[:, None]) ** 2, axis=0)

    def chosen(self, penalty: int) -> Rows:
        return np.flatnonzero(self.coefficients[:, penalty])


def _passing(p_values: Floats) -> Rows:
    return np.flatnonzero((p_values < SCREENING_LEVEL) | (np.arange(len(p_values)) == p_values.argmin()))
