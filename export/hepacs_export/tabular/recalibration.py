"""Turning held-out votes, which SMOTE may have centred on one half, into probabilities."""

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.special import expit, log_expit
from sklearn.linear_model import LogisticRegression

from hepacs_export.evaluation.bootstrap import Floats
from hepacs_export.evaluation.survival import Labels
from hepacs_workers.stages.predict.calibration import Calibration, vote_logit

# Weak normal priors, which keep the line finite when a centre has no events or the votes barely differ.
_INTERCEPT_PRECISION, _SLOPE_PRECISION = 1 / 9, 1 / 4
# With fewer, the tails of Student's t would stretch an interval over everything.
_LEAST_DEGREES_OF_FREEDOM = 4


class Recalibration:
    """A logistic line through held-out votes, with one slope and an intercept for each centre."""

    def __init__(self, votes: Floats, labels: Labels, centre: NDArray[np.str_]) -> None:
        known = labels[labels.known]
        members = np.unique(centre[labels.known], return_inverse=True)[1]
        design = np.c_[np.eye(members.max() + 1)[members], vote_logit(votes[labels.known])]
        # Scaled to the effective number of patients, or censoring would pass for extra information.
        weight = known.weight * known.effective_size / known.weight.sum()
        precision = np.r_[np.full(members.max() + 1, _INTERCEPT_PRECISION), _SLOPE_PRECISION]
        self._line, self._information = logistic_fit(design, known.yes, weight, precision)
        if self._line[-1] < 0:
            # Votes that point the wrong way are noise, and everybody gets the common rate.
            self._line = np.r_[logistic_fit(design[:, :-1], known.yes, weight, precision[:-1])[0], 0]
        self.loss = float(-weight @ log_expit(design @ self._line * np.where(known.yes, 1, -1)))

    def pooled(self) -> Calibration:
        """The line of a typical centre, by DerSimonian and Laird's random effects on the intercepts."""
        intercepts, precision = self._line[:-1], np.diag(self._information)[:-1]
        degrees, between = len(intercepts) - 1, 0.0
        if degrees:
            scatter = precision @ (intercepts - np.average(intercepts, weights=precision)) ** 2
            between = max(
                (scatter - degrees) / (precision.sum() - precision @ precision / precision.sum()), 0
            )
        share = 1 / (1 / precision + between)
        share /= share.sum()
        covariance = np.linalg.inv(self._information)
        quantile = stats.t.ppf(0.975, max(degrees, _LEAST_DEGREES_OF_FREEDOM))
        return Calibration(
            intercept=share @ intercepts,
            slope=self._line[-1],
            intercept_variance=share @ covariance[:-1, :-1] @ share,
            slope_variance=covariance[-1, -1],
            covariance=share @ covariance[:-1, -1],
            cohort_spread=quantile * np.sqrt(between * (1 + share @ share)),
        )


def logistic_fit(
    design: Floats, yes: NDArray[np.bool_], weight: Floats, precision: Floats
) -> tuple[Floats, Floats]:
    """The coefficients and their information matrix. Each has a normal prior of this precision about 0."""
    # Rows of no weight show the solver both classes where the patients do not.
    rows, deviation = np.r_[design, design[:1], design[:1]], precision**-0.5
    model = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-8)
    line = model.fit(rows * deviation, np.r_[yes, False, True], np.r_[weight, 0, 0]).coef_[0] * deviation
    probability = expit(design @ line)
    return line, (design.T * weight * probability * (1 - probability)) @ design + np.diag(precision)


def linear_classifier(coefficients: Floats, intercept: float) -> LogisticRegression:
    """A line that was fitted by other means, in a form that can vote and be exported."""
    model = LogisticRegression()
    model.classes_, model.n_features_in_ = np.array([0, 1]), len(coefficients)
    model.intercept_, model.coef_ = np.array([intercept]), coefficients[None]
    return model
