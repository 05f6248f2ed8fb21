"""The questions that the resection ensembles answer, and the order that their answers must keep."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, cast

import numpy as np
from scipy.optimize import isotonic_regression

from hepacs.domain.result import Operation
from hepacs_workers.stages.predict.scaling import Floats

FAMILY = "resection"
DECISION = "AR"
"""The head that gives the probability that the site's surgeons choose anatomical resection."""

Endpoint = Literal["OS", "RFS"]


class Horizon(NamedTuple):
    """A head that gives the probability of death, or of recurrence or death, by a time."""

    endpoint: Endpoint
    months: int
    operation: Operation

    @property
    def head(self) -> str:
        return f"{self.endpoint}-{self.months}-{self.operation}"

    @classmethod
    def of(cls, head: str) -> "Horizon":
        endpoint, months, operation = head.split("-")
        return cls(cast(Endpoint, endpoint), int(months), cast(Operation, operation))

    def is_capped_by(self, other: "Horizon") -> bool:
        """Whoever is alive without recurrence now was alive at every earlier time."""
        comparable = self.operation == other.operation or "any" in (self.operation, other.operation)
        return (self.endpoint, other.endpoint) == ("RFS", "OS") and other.months <= self.months and comparable


def target_of(head: str) -> str:
    """The decision, or the head's endpoint. The heads of one target share an ensemble."""
    return head.partition("-")[0]


def head_title(head: str) -> str:
    if head == DECISION:
        return "AR or NAR"
    if head == target_of(head):
        return head
    horizon = Horizon.of(head)
    after = "" if horizon.operation == "any" else f" after {horizon.operation}"
    return f"{horizon.months // 12}-year {horizon.endpoint}{after}"


def horizons_of(operation: Operation) -> list[Horizon]:
    return [Horizon("OS", 36, operation), *(Horizon("RFS", months, operation) for months in (12, 24, 36))]


def keep_in_order(horizons: Sequence[Horizon], survival: Floats) -> Floats:
    """The nearest figures that never rise with time, with RFS then held at or below OS.

    `survival` has a row for each horizon. Each column is ordered on its own, and an interval that held its
    estimate before still holds it after.
    """
    ordered = survival.copy()
    by_time = sorted(range(len(horizons)), key=lambda row: horizons[row].months)
    for curve in {(horizon.endpoint, horizon.operation) for horizon in horizons}:
        rows = [row for row in by_time if (horizons[row].endpoint, horizons[row].operation) == curve]
        ordered[rows] = never_rising(ordered[rows])
    for row, horizon in enumerate(horizons):
        caps = [index for index, other in enumerate(horizons) if horizon.is_capped_by(other)]
        ordered[row] = ordered[[row, *caps]].min(axis=0)
    return ordered


def never_rising(survival: Floats) -> Floats:
    """The nearest figures that do not rise along the first axis, which is time."""
    curves = survival.reshape(len(survival), -1).copy()
    for column in np.flatnonzero((np.diff(curves, axis=0) > 0).any(axis=0)):
        curves[:, column] = isotonic_regression(curves[:, column], increasing=False).x
    return curves.reshape(survival.shape)
