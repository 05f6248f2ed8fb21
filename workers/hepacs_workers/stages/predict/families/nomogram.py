"""The risk of early recurrence after resection, as points on a nomogram."""

import numpy as np
from scipy.special import expit

from hepacs.domain.result import Finding, Value
from hepacs.report import rounding
from hepacs_workers.stages.predict.charts import FAINT, WARM, Chart, SvgCanvas
from hepacs_workers.stages.predict.patient_inputs import PatientInputs
from hepacs_workers.stages.predict.scaling import Floats
from hepacs_workers.stages.predict.selection import Chosen
from hepacs_workers.stages.predict.table_family import TableFamily
from hepacs_workers.stages.predict.table_model import TableModel

HEAD = "nomogram"
AFP_LIMIT = 400
AFP_UNDECIDED = f"an AFP whose bound does not tell whether it is over {AFP_LIMIT} ng/mL"
_RISK = "Risk of recurrence or death in the year after resection"
_RISK_TICKS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_LEFT, _LENGTH, _ROW = 190, 420, 44


class Axis(Value):
    """One factor of the logistic regression, with the range that it had in training."""

    label: str
    coefficient: float
    low: float = 0
    high: float = 1
    is_flag: bool = True


class Nomogram(Value):
    """A bundle's `details`. The graph's output "factors" has a column for each axis."""

    axes: list[Axis]
    intercept: float

    def points(self, factors: Floats) -> Floats:
        """Each axis starts at 0, and the longest ends at 100."""
        terms = factors * [axis.coefficient for axis in self.axes]
        return (terms - self._ends.min(axis=1)) / self._logit_a_point

    @property
    def most_points(self) -> float:
        return float(np.ptp(self._ends, axis=1).sum() / self._logit_a_point)

    def vote(self, total_points: Floats) -> Floats:
        return expit(self.intercept + self._ends.min(axis=1).sum() + total_points * self._logit_a_point)

    @property
    def _ends(self) -> Floats:
        return np.array([(axis.coefficient * axis.low, axis.coefficient * axis.high) for axis in self.axes])

    @property
    def _logit_a_point(self) -> float:
        return max(float(np.ptp(self._ends, axis=1).max()), 1e-9) / 100


def afp_is_undecided(case: PatientInputs) -> bool:
    return "afp" in case.record.values and case.record.span("afp").above(AFP_LIMIT) is None


def draw(model: TableModel, factors: Floats | None = None) -> Chart:
    """The nomogram, with a patient's points on it if their factors are given."""
    nomogram = Nomogram.model_validate(model.settings.details)
    axes, most = nomogram.axes, max(nomogram.most_points, 100)
    canvas = SvgCanvas("Nomogram", _ROW * (len(axes) + 3) + 6)
    points = None if factors is None else nomogram.points(factors)

    def place(row: int, share: float) -> tuple[float, float]:
        return _LEFT + _LENGTH * min(max(float(share), 0), 1), 26 + _ROW * row

    def scale(row: int, label: str, ticks: dict[str, float]) -> None:
        canvas.text(4, place(row, 0)[1] + 4, label, "start")
        canvas.line([place(row, share) for share in ticks.values()])
        shown: list[float] = []
        for words, share in ticks.items():
            x, y = place(row, share)
            canvas.line([(x, y), (x, y - 5)])
            crowded = any(abs(x - other) < 26 for other in shown)
            canvas.text(x, y + 15 if crowded else y - 9, words)
            shown += [] if crowded else [x]

    def mark(row: int, share: float, to_row: int) -> None:
        x, y = place(row, share)
        canvas.line([(x, y), place(to_row, share)], FAINT)
        canvas.add("circle", cx=x, cy=y, r=4.5, fill=WARM)

    totals = np.linspace(0, most, 200)
    risks = model.settings.heads[HEAD].calibration.apply(nomogram.vote(totals))[:, 0]
    scale(0, "Points", {str(each): each / 100 for each in range(0, 101, 10)})
    for column, axis in enumerate(axes):
        values = np.linspace(axis.low, axis.high, 2 if axis.is_flag else 5)
        words = ["no", "yes"] if axis.is_flag else [f"{value:.2f}" for value in values]
        shares = nomogram.points(values[:, None])[:, column] / 100
        scale(column + 1, axis.label, dict(zip(words, shares.tolist(), strict=True)))
    step = 20 if most <= 240 else 50
    scale(len(axes) + 1, "Total points", {str(n): n / most for n in range(0, int(most) + 1, step)} | {"": 1})
    reached = [risk for risk in _RISK_TICKS if risks[0] <= risk <= risks[-1]]
    scale(
        len(axes) + 2,
        "Risk within a year",
        {f"{r:.0%}": float(np.interp(r, risks, totals)) / most for r in reached},
    )
    if points is None:
        return Chart("Nomogram", str(canvas), [])
    for column, own in enumerate(points):
        mark(column + 1, own / 100, 0)
    mark(len(axes) + 2, points.sum() / most, len(axes) + 1)
    mark(len(axes) + 1, points.sum() / most, len(axes) + 1)
    return Chart("Nomogram, with this patient's points", str(canvas), _listed(nomogram, points))


def _listed(nomogram: Nomogram, points: Floats) -> list[str]:
    return [f"{axis.label} {round(own)}" for axis, own in zip(nomogram.axes, points.tolist(), strict=True)]


def _factors(chosen: Chosen) -> Floats:
    return chosen.model.output(HEAD, "factors", chosen.row)[0].astype(float)


def _findings(case: PatientInputs, chosen: Chosen) -> list[Finding]:
    nomogram = Nomogram.model_validate(chosen.model.settings.details)
    points = nomogram.points(_factors(chosen))
    total = f"{rounding.number(round(points.sum()))} ({'; '.join(_listed(nomogram, points))})"
    return [
        FAMILY.finding(chosen, "early_recurrence", _RISK, chosen.model.run(HEAD, chosen.row)[0]),
        FAMILY.finding(chosen, "points", "Points on its nomogram", total),
    ]


FAMILY: TableFamily = TableFamily(
    "nomogram",
    "risk of early recurrence",
    "It describes patients who had a resection",
    _findings,
    lambda case, chosen: [draw(chosen.model, _factors(chosen))],
    objection=lambda case: f"the patient has {AFP_UNDECIDED}" if afp_is_undecided(case) else None,
)
contribute = FAMILY.contribute
