"""How often the surgeons did what was recommended."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hepacs.domain.result import Choice
from hepacs_export.evaluation.agreement import kappa
from hepacs_export.evaluation.bootstrap import Interval
from hepacs_export.evaluation.calibration import observed_rate
from hepacs_export.evaluation.survival import Labels
from hepacs_export.monitoring.issued import Issued

LEAST_PATIENTS = 20
_FOR_AR = (Choice.AR, Choice.PROVISIONAL_AR)
_GROUPS = {
    "all": (Choice.AR, Choice.NAR, Choice.PROVISIONAL_AR, Choice.PROVISIONAL_NAR),
    "final": (Choice.AR, Choice.NAR),
    "provisional": (Choice.PROVISIONAL_AR, Choice.PROVISIONAL_NAR),
}


@dataclass(frozen=True)
class GroupAgreement:
    """The figures are None while there are too few patients."""

    recommendations: str
    patients: int
    agreed: int
    share: Interval | None = None
    share_of_the_commoner_operation: float | None = None
    """What always recommending that one would have scored."""
    kappa: Interval | None = None


@dataclass(frozen=True)
class Agreement:
    done: dict[str, dict[str, int]]
    """For each recommendation, the patients who then had AR and NAR."""
    sent_before_the_operation: int
    groups: list[GroupAgreement]


def agreement(patients: Sequence[Issued]) -> Agreement:
    compared = [
        (each.said.recommendation.choice, each.resection.outcome.operation, each.was_sent)
        for each in patients
        if each.said.recommendation and each.resection.outcome.operation
    ]
    counts = Counter((choice, operation) for choice, operation, _ in compared)
    done = {choice.value: {name: counts[choice, name] for name in ("AR", "NAR")} for choice in Choice}
    groups = []
    for name, choices in _GROUPS.items():
        pairs = [(choice in _FOR_AR, had == "AR") for choice, had, _ in compared if choice in choices]
        groups.append(_group(name, pairs))
    return Agreement(done, sum(was_sent for *_, was_sent in compared), groups)


def _group(name: str, pairs: Sequence[tuple[bool, bool]]) -> GroupAgreement:
    advised, done = np.array(pairs, dtype=bool).reshape(-1, 2).T
    agreed = advised == done
    if len(pairs) < LEAST_PATIENTS:
        return GroupAgreement(name, len(pairs), int(agreed.sum()))
    share, commoner = observed_rate(Labels.certain(agreed)), float(max(done.mean(), 1 - done.mean()))
    return GroupAgreement(name, len(pairs), int(agreed.sum()), share, commoner, kappa(advised, done))
