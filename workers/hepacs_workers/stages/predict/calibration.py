"""From an ensemble's vote to a probability with its interval."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from hepacs.domain.evidence import Evidence
from hepacs.domain.result import Finding, Value


def vote_logit(vote: NDArray[np.floating]) -> NDArray[np.float64]:
    return logit(np.clip(vote, 0.01, 0.99, dtype=np.float64))


class Calibration(Value):
    """A line through the log-odds of the vote, fitted to patients whom the ensemble had not seen."""

    intercept: float
    slope: float
    intercept_variance: float
    slope_variance: float
    covariance: float
    cohort_spread: float
    """Half the 95% range of a new cohort's intercept; 0 for a model of one hospital."""
    link: Literal["logit", "cloglog"] = "logit"
    """The line gives the log-odds of the event, or the logarithm of its cumulative hazard."""
    vote_variance: float = 0
    """How much a vote's log-odds would change if the ensemble were trained again on other patients."""

    def apply(self, vote: NDArray[np.floating]) -> NDArray[np.float64]:
        """For each vote, the probability and the two ends of its 95% interval."""
        x = vote_logit(vote)
        variance = self.intercept_variance + 2 * x * self.covariance + x**2 * self.slope_variance
        reach = np.sqrt(1.96**2 * (variance + self.slope**2 * self.vote_variance) + self.cohort_spread**2)
        line = (self.intercept + self.slope * x)[:, None] + reach[:, None] * [0, -1, 1]
        return expit(line) if self.link == "logit" else -np.expm1(-np.exp(line))


def probability_finding(
    family: str, name: str, label: str, figures: NDArray[np.float64], evidence: Evidence
) -> Finding:
    """`figures` are one row of `Calibration.apply`."""
    value, lower, upper = figures.round(3).tolist()
    return Finding(
        family=family,
        name=name,
        label=label,
        value=value,
        unit="1",
        lower=lower,
        upper=upper,
        evidence=evidence,
    )
