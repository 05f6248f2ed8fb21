"""Turning held-out votes, which SMOTE may have centred on one half, into probabilities."""

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.special import expit, log_expit
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from hepacs_export.evaluation.bootstrap import Floats
from hepacs_export.evaluation.survival import FollowUp, Labels
from hepacs_workers.stages.predict.calibration import Calibration, vote_logit

# Weak normal priors, which keep the line finite when a centre has no events or the votes barely differ.
_INTERCEPT_PRECISION, _SLOPE_PRECISION = 1 / 9, 1 / 4
# With fewer, the tails of Student's t would stretch an interval over everything.
_LEAST_DEGREES_OF_FREEDOM = 4
_PERIODS = np.array([0, 6, 12, 24, 36])
# A death on the day of the operation still had some time at risk.
_SHORTEST_MONTHS = 0.1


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
        """The line of a typical centre."""
        intercepts, covariance = self._line[:-1], np.linalg.inv(self._information)
        share, spread = _typical_centre(intercepts, np.diag(self._information)[:-1])
        return Calibration(
            intercept=share @ intercepts,
            slope=self._line[-1],
            intercept_variance=share @ covariance[:-1, :-1] @ share,
            slope_variance=covariance[-1, -1],
            covariance=share @ covariance[:-1, -1],
            cohort_spread=spread,
        )


class CurveRecalibration:
    """Proportional hazards in the held-out votes, which gives every horizon from one survival curve.

    The baseline hazard is constant within each of `_PERIODS`, and each centre has its own multiple of it.
    `offset` is a known part of each patient's log hazard, and `prior` the slope's mean and deviation.
    """

    def __init__(
        self,
        votes: Floats,
        follow_up: FollowUp,
        centre: NDArray[np.str_],
        offset: Floats | float = 0,
        prior: tuple[float, float] = (0, _SLOPE_PRECISION**-0.5),
    ) -> None:
        months, x = np.maximum(follow_up.months, _SHORTEST_MONTHS), vote_logit(votes)
        exposure = (months[:, None] - _PERIODS[:-1]).clip(0, np.diff(_PERIODS))
        patient, period = np.nonzero(exposure > 0)
        events = follow_up.event[patient] & (months[patient] <= _PERIODS[period + 1])
        members = np.unique(centre[patient], return_inverse=True)[1]
        self._centres, self._rate = members.max() + 1, max(events.sum(), 1) / exposure[patient, period].sum()
        design = np.c_[np.eye(self._centres)[members], np.eye(len(_PERIODS) - 1)[period], x[patient]]
        expected = self._rate * exposure[patient, period] * np.exp(offset + prior[0] * x)[patient]
        deviation = np.r_[[_INTERCEPT_PRECISION**-0.5] * self._centres, np.ones(len(_PERIODS) - 1), prior[1]]

        def fit(columns: Floats, expected: Floats) -> Floats:
            model = PoissonRegressor(
                alpha=1 / expected.sum(), fit_intercept=False, solver="newton-cholesky", tol=1e-6
            )
            spread = deviation[: columns.shape[1]]
            return model.fit(columns * spread, events / expected, expected).coef_ * spread

        line = fit(design, expected)
        if line[-1] < -prior[0]:
            # Votes that point the wrong way are noise, and everybody gets the common curve.
            line = np.r_[fit(design[:, :-1], expected * np.exp(-prior[0] * x[patient])), -prior[0]]
        expected *= np.exp(design @ line)
        self._line, self.slope = line, float(line[-1] + prior[0])
        self._information = (design.T * expected) @ design + np.diag(deviation**-2.0)
        self.loss = float(expected.sum() - np.log(expected[events]).sum())

    def at(self, months: int, shift: float = 0, variance: float = 0, vote_variance: float = 0) -> Calibration:
        """The risk by `months` in a typical centre, with a log hazard higher by an uncertain `shift`."""
        intercepts, periods = np.split(self._line[:-1], [self._centres])
        share, spread = _typical_centre(intercepts, np.diag(self._information)[: self._centres])
        hazards = self._rate * np.exp(periods) * np.diff(_PERIODS.clip(0, months))
        gradient, covariance = np.r_[share, hazards / hazards.sum()], np.linalg.inv(self._information)
        return Calibration(
            intercept=share @ intercepts + np.log(hazards.sum()) + shift,
            slope=self.slope,
            intercept_variance=gradient @ covariance[:-1, :-1] @ gradient + variance,
            slope_variance=covariance[-1, -1],
            covariance=gradient @ covariance[:-1, -1],
            cohort_spread=spread,
            link="cloglog",
            vote_variance=vote_variance,
        )


def _typical_centre(intercepts: Floats, precision: Floats) -> tuple[Floats, float]:
    """Each centre's share in it, and half the 95% range of a new one, by DerSimonian and Laird."""
    degrees, between = len(intercepts) - 1, 0.0
    if degrees:
        scatter = precision @ (intercepts - np.average(intercepts, weights=precision)) ** 2
        between = max((scatter - degrees) / (precision.sum() - precision @ precision / precision.sum()), 0)
    share = 1 / (1 / precision + between)
    share /= share.sum()
    quantile = stats.t.ppf(0.975, max(degrees, _LEAST_DEGREES_OF_FREEDOM))
    return share, float(quantile * np.sqrt(between * (1 + share @ share)))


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
