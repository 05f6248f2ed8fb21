"""Cox's proportional hazards model, from statsmodels, with Breslow's handling of ties."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, stats
from statsmodels.duration.hazard_regression import PHReg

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
    """Each stratum has its own baseline hazard, and `ridge` is a penalty per patient.

    The time that it takes follows the number of distinct times of events.
    """
    model, penalty = _model(columns, follow_up, strata), max(ridge * follow_up.known.sum(), _LEAST_PENALTY)
    # PHReg's own penalised fit gives no standard errors.
    best = optimize.minimize(
        lambda line: penalty * line @ line / 2 - model.loglike(line),
        np.zeros(columns.shape[1]),
        method="trust-exact",
        jac=lambda line: penalty * line - model.score(line),
        hess=lambda line: penalty * np.eye(len(line)) - model.hessian(line),
        tol=1e-3,
    )
    return CoxFit(best.x, np.sqrt(np.diag(np.linalg.inv(best.hess))))


def univariate_p_values(
    columns: NDArray[np.floating], follow_up: FollowUp, strata: NDArray | None = None
) -> Floats:
    """The score test of each column's own Cox model, all in one pass."""
    model, null = _model(columns, follow_up, strata), np.zeros(columns.shape[1])
    information = np.maximum(np.diag(np.eye(len(null)) * -model.hessian(null)), _LEAST_PENALTY)
    return stats.chi2.sf(model.score(null) ** 2 / information, 1)


def _model(columns: NDArray[np.floating], follow_up: FollowUp, strata: NDArray | None) -> PHReg:
    groups = np.zeros(len(columns)) if strata is None else np.unique(strata, return_inverse=True)[1]
    # An unknown time is as good as being lost at once.
    months, centred = np.nan_to_num(follow_up.months) + follow_up.known, columns - columns.mean(0, float)
    return PHReg(months, centred, follow_up.event, strata=groups, missing="none", hasconst=False)
