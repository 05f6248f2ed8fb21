"""Cox's proportional hazards model, with Breslow's handling of ties."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from hepacs_export.evaluation.bootstrap import Floats, Interval
from hepacs_export.evaluation.survival import FollowUp

# Keeps the fit finite when a column is constant or separates the patients.
_LEAST_PENALTY = 1e-3


@dataclass(frozen=True)
class CoxFit:
    coefficients: Floats
    errors: Floats

    @property
    def p_values(self) -> Floats:
        return 2 * stats.norm.sf(np.abs(self.coefficients) / self.errors)

    def hazard_ratio(self, column: int, step: float = 1.0) -> Interval:
        """The hazard ratio for a rise of `step` in one column."""
        return Interval.ratio(step * self.coefficients[column], step * self.errors[column])


def fit_cox(
    columns: NDArray[np.floating], follow_up: FollowUp, strata: NDArray | None = None, ridge: float = 0.0
) -> CoxFit:
    """Fit by Newton's method. Each stratum has its own baseline hazard; `ridge` is a penalty per patient."""
    groups = _risk_sets(columns, follow_up, strata)
    penalty = max(ridge * follow_up.known.sum(), _LEAST_PENALTY)
    coefficients = np.zeros(columns.shape[1])
    for _ in range(50):
        gradient, information = _derivatives(groups, coefficients)
        information += penalty * np.eye(len(coefficients))
        step = np.linalg.solve(information, gradient - penalty * coefficients)
        longest = np.abs(step).max(initial=0)
        coefficients += step / max(longest, 1)
        if longest < 1e-6:
            break
    return CoxFit(coefficients, np.sqrt(np.diag(np.linalg.inv(information))))


def univariate_p_values(
    columns: NDArray[np.floating], follow_up: FollowUp, strata: NDArray | None = None
) -> Floats:
    """The score test of each column's own Cox model, all in one pass."""
    gradient, information = _derivatives(_risk_sets(columns, follow_up, strata), np.zeros(columns.shape[1]))
    return stats.chi2.sf(gradient**2 / np.maximum(np.diag(information), _LEAST_PENALTY), 1)


@dataclass(frozen=True)
class _Stratum:
    """Patients from the longest followed to the shortest, so that a risk set is a run from the first."""

    columns: Floats
    events: NDArray[np.intp]
    last_at_risk: NDArray[np.intp]


def _risk_sets(columns: NDArray[np.floating], follow_up: FollowUp, strata: NDArray | None) -> list[_Stratum]:
    labels = np.zeros(len(columns)) if strata is None else strata
    groups = []
    for label in np.unique(labels[follow_up.known]):
        rows = np.flatnonzero(follow_up.known & (labels == label))
        rows = rows[np.argsort(-follow_up.months[rows])]
        descending, events = -follow_up.months[rows], np.flatnonzero(follow_up.event[rows])
        last_at_risk = np.searchsorted(descending, descending[events], side="right") - 1
        groups.append(_Stratum(columns[rows] - columns[rows].mean(axis=0, dtype=float), events, last_at_risk))
    return groups


def _derivatives(groups: list[_Stratum], coefficients: Floats) -> tuple[Floats, Floats]:
    """The gradient of the partial log-likelihood, and the information matrix."""
    gradient, information = np.zeros(len(coefficients)), np.zeros((len(coefficients),) * 2)
    for group in groups:
        columns, last = group.columns, group.last_at_risk
        hazard = np.exp(columns @ coefficients)
        total = np.cumsum(hazard)[last]
        means = np.cumsum(hazard[:, None] * columns, axis=0)[last] / total[:, None]
        expected = hazard * np.cumsum(np.bincount(last, 1 / total, len(hazard))[::-1])[::-1]
        gradient += columns[group.events].sum(axis=0) - means.sum(axis=0)
        information += (columns.T * expected) @ columns - means.T @ means
    return gradient, information
