"""Times to an event that follow-up may have cut short: Kaplan-Meier, and the status at a horizon."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from hepacs_export.evaluation.bootstrap import Flags, Floats, Interval, Rows


@dataclass(frozen=True)
class FollowUp:
    """For each patient, the months to the event or to the last contact; NaN where neither is known."""

    months: Floats
    event: Flags

    @classmethod
    def of(cls, outcomes: Sequence[tuple[float, bool] | None]) -> "FollowUp":
        months, event = np.array([outcome or (np.nan, False) for outcome in outcomes]).reshape(-1, 2).T
        return cls(months, event.astype(bool))

    def __getitem__(self, rows: Rows | Flags) -> "FollowUp":
        return FollowUp(self.months[rows], self.event[rows])

    @property
    def known(self) -> Flags:
        return ~np.isnan(self.months)


@dataclass(frozen=True)
class Labels:
    """A yes or no for each patient, and how much it counts. Weight 0 marks an unknown answer."""

    yes: Flags
    weight: Floats

    @classmethod
    def certain(cls, yes: ArrayLike) -> "Labels":
        flags = np.asarray(yes, dtype=bool)
        return cls(flags, np.ones(len(flags)))

    def __getitem__(self, rows: Rows | Flags) -> "Labels":
        return Labels(self.yes[rows], self.weight[rows])

    @property
    def known(self) -> Flags:
        return self.weight > 0

    @property
    def counts(self) -> tuple[int, int]:
        """How many patients are known to be a yes, and how many a no."""
        return int((self.yes & self.known).sum()), int((~self.yes & self.known).sum())


@dataclass(frozen=True)
class KaplanMeier:
    """The share still free of the event, as a step function that starts at (0, 1)."""

    months: Floats
    survival: Floats
    greenwood: Floats

    @classmethod
    def fit(cls, follow_up: FollowUp) -> "KaplanMeier":
        months, events, at_risk, _ = _life_table(follow_up)
        with np.errstate(divide="ignore"):
            greenwood = np.cumsum(events / (at_risk * (at_risk - events)))
        return cls(np.r_[0, months], np.r_[1, np.cumprod(1 - events / at_risk)], np.r_[0, greenwood])

    def at(self, months: float) -> Interval:
        """Survival at a time, with the log-log interval."""
        step = np.searchsorted(self.months, months, side="right") - 1
        survival = float(self.survival[step])
        if survival in (0, 1):
            return Interval(survival, survival, survival)
        stretch = float(np.exp(-1.96 * np.sqrt(self.greenwood[step]) / np.log(survival)))
        return Interval(survival, survival**stretch, survival ** (1 / stretch))


def event_by(follow_up: FollowUp, months: float) -> Labels:
    """Who had the event by `months`, weighted by the inverse chance of having been followed that long.

    Dropping the patients who were lost earlier would overstate the risk, because an early event is
    seen more often than a long survival. With these weights the event rate equals Kaplan-Meier's.
    """
    times, events, at_risk, lost = _life_table(follow_up)
    # At a tie the event comes first, so those who had it could not be lost then.
    followed = np.r_[1, np.cumprod(1 - lost / np.maximum(at_risk - events, 1))]
    happened = follow_up.event & (follow_up.months <= months)
    known = happened | (follow_up.months >= months)
    weight = np.zeros(len(known))
    weight[known] = 1 / followed[np.searchsorted(times, np.minimum(follow_up.months[known], months))]
    return Labels(happened, weight)


def log_rank_scores(follow_up: FollowUp) -> Floats:
    """Each patient's event less the events expected of them. A group's sum is its log-rank statistic."""
    times, events, at_risk, _ = _life_table(follow_up)
    return follow_up.event - np.cumsum(events / at_risk)[np.searchsorted(times, follow_up.months)]


def log_rank_test(follow_up: FollowUp, group: Flags) -> float:
    """The p-value for `group` against the others. Every patient's time must be known."""
    times, events, at_risk, _ = _life_table(follow_up)
    share = (group.sum() - np.searchsorted(np.sort(follow_up.months[group]), times)) / at_risk
    variance = (events * share * (1 - share) * (at_risk - events) / np.maximum(at_risk - 1, 1)).sum()
    return float(stats.chi2.sf(log_rank_scores(follow_up)[group].sum() ** 2 / variance, 1)) if variance else 1


def _life_table(follow_up: FollowUp) -> tuple[Floats, Floats, Floats, Floats]:
    """The distinct times, and at each the events, the patients at risk and those lost."""
    known = follow_up[follow_up.known]
    months, step, leaving = np.unique(known.months, return_inverse=True, return_counts=True)
    events = np.bincount(step, weights=known.event, minlength=len(months)).astype(float)
    return months, events, np.cumsum(leaving[::-1])[::-1].astype(float), leaving - events
