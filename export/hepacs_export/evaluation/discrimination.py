"""How well a score ranks patients: ROC, AUC, DeLong's test and Harrell's C. A higher score means a yes."""

from bisect import bisect_left, bisect_right, insort
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from scipy import stats
from sklearn import metrics

from hepacs_export.evaluation.bootstrap import Floats, Interval
from hepacs_export.evaluation.survival import FollowUp, Labels


@dataclass(frozen=True)
class AucDifference:
    """One score's AUC less another's, on the same patients."""

    difference: Interval
    p_value: float


def roc_curve(labels: Labels, score: Floats) -> tuple[Floats, Floats]:
    """The false and the true positive rate at each threshold, from (0, 0) to (1, 1)."""
    return _roc(labels, score)[:2]


def auc(labels: Labels, score: Floats) -> Interval:
    """The area under the ROC curve, with DeLong's interval.

    On labels from `event_by` this is the censoring-aware (cumulative/dynamic) AUC at that horizon.
    """
    area, influence = _placements(labels, score)
    reach = 1.96 * float(np.linalg.norm(influence))
    return Interval(area, max(area - reach, 0), min(area + reach, 1))


def delong_test(labels: Labels, first: Floats, second: Floats) -> AucDifference:
    first_area, first_influence = _placements(labels, first)
    second_area, second_influence = _placements(labels, second)
    difference = first_area - second_area
    error = float(np.linalg.norm(first_influence - second_influence))
    p_value = 2 * stats.norm.sf(abs(difference) / error) if error else difference == 0
    interval = Interval(difference, difference - 1.96 * error, difference + 1.96 * error)
    return AucDifference(interval, float(p_value))


def youden_threshold(labels: Labels, score: Floats) -> float:
    """The least score of a yes at which sensitivity and specificity add up to the most."""
    false, true, thresholds = _roc(labels, score)
    return float(thresholds[1 + np.argmax((true - false)[1:])])


def concordance(follow_up: FollowUp, risk: Floats) -> float:
    """Harrell's C: of the pairs whose order of events is known, the share that `risk` orders rightly."""
    known = follow_up[follow_up.known]
    # The longest followed first. At a tie, whoever was lost has outlasted whoever had the event.
    patients = zip(
        (-known.months).tolist(), known.event.tolist(), risk[follow_up.known].tolist(), strict=True
    )
    outlasting: list[float] = []
    right, pairs = 0.0, 0
    for (_, event), tied in groupby(sorted(patients), key=lambda patient: patient[:2]):
        risks = [own for *_, own in tied]
        if event:
            right += sum(bisect_left(outlasting, own) + bisect_right(outlasting, own) for own in risks) / 2
            pairs += len(risks) * len(outlasting)
        for own in risks:
            insort(outlasting, own)
    return right / pairs if pairs else float("nan")


def _roc(labels: Labels, score: Floats) -> tuple[Floats, Floats, Floats]:
    known = labels[labels.known]
    return metrics.roc_curve(known.yes, score[labels.known], sample_weight=known.weight)


def _placements(labels: Labels, score: Floats) -> tuple[float, Floats]:
    """The AUC, and each person's influence on it, whose squares sum to DeLong's variance."""
    if min(labels.counts) < 2:
        raise ValueError("An AUC needs two patients of each class.")
    yes, no = labels.yes & labels.known, ~labels.yes & labels.known
    yes_weight, no_weight = (labels.weight[side] / labels.weight[side].sum() for side in (yes, no))
    yes_places = _share_below(score[yes], score[no], no_weight)
    no_places = _share_below(-score[no], -score[yes], yes_weight)
    area = float(yes_weight @ yes_places)
    influence = np.zeros(len(score))
    for side, weight, places, people in zip(
        (yes, no), (yes_weight, no_weight), (yes_places, no_places), labels.counts, strict=True
    ):
        influence[side] = weight * (places - area) * np.sqrt(people / (people - 1))
    return area, labels.by_person(influence)


def _share_below(values: Floats, others: Floats, weight: Floats) -> Floats:
    """For each value, the weight of the others below it, a tie counting half."""
    order = np.argsort(others)
    total = np.r_[0, np.cumsum(weight[order])]
    below = total[np.searchsorted(others[order], values, side="left")]
    return (below + total[np.searchsorted(others[order], values, side="right")]) / 2
