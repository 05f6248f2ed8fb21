"""Overall survival after resection of early-stage HCC, its risk group, and what moved it."""

import math

import numpy as np

from hepacs.domain.result import Finding, Value
from hepacs_workers.stages.predict.charts import Chart, effects_chart, points_of, survival_chart
from hepacs_workers.stages.predict.patient_inputs import PatientInputs
from hepacs_workers.stages.predict.scaling import Floats
from hepacs_workers.stages.predict.selection import Chosen
from hepacs_workers.stages.predict.table_family import TableFamily, span_of_time, survival_curve
from hepacs_workers.stages.predict.table_model import Columns, TableModel, label_of

_NAMED_INPUTS = 3


class RiskHorizons(Value):
    """A bundle's `details`."""

    horizons: list[int]
    high_risk_from: float = 0.5
    """The risk of death by the last horizon at which Youden's index was greatest."""

    @property
    def heads(self) -> list[str]:
        return [f"OS-{months}" for months in self.horizons]


def shap_values(model: TableModel, head: str, columns: Columns) -> Floats:
    """Exact Shapley values by row and input, against a patient with every input at its training mean.

    A row's values add up to the difference between its probability and that patient's.
    """
    width = columns.shape[1]
    given = (np.arange(2**width)[:, None] >> np.arange(width)) & 1
    others = given.sum(axis=1, keepdims=True) - given
    weights = np.array([1 / (width * math.comb(width - 1, size)) for size in range(width)])
    trials = (columns[:, None] * given).reshape(-1, width).astype(np.float32)
    return model.run(head, trials)[:, 0].reshape(len(columns), -1) @ (weights[others] * (2 * given - 1))


def _curve(chosen: Chosen) -> tuple[RiskHorizons, dict[int, Floats]]:
    outlook = RiskHorizons.model_validate(chosen.model.settings.details)
    curve = survival_curve(chosen.model, outlook.heads, chosen.row)[:, 0]
    return outlook, dict(zip(outlook.horizons, curve, strict=True))


def _effects(chosen: Chosen, outlook: RiskHorizons) -> dict[str, float]:
    """The greatest first."""
    values = shap_values(chosen.model, outlook.heads[-1], chosen.row)[0]
    return {label_of(chosen.model.inputs[at]): float(values[at]) for at in np.argsort(-np.abs(values))}


def _findings(case: PatientInputs, chosen: Chosen) -> list[Finding]:
    outlook, curve = _curve(chosen)
    last = outlook.horizons[-1]
    group = "high" if 1 - curve[last][0] >= outlook.high_risk_from else "low"
    effects = list(_effects(chosen, outlook).items())[:_NAMED_INPUTS]
    moved = "; ".join(f"{name} {points_of(effect)}" for name, effect in effects)
    return [
        *(
            FAMILY.finding(
                chosen, f"OS_{months}m", f"Early-stage model: {span_of_time(months)} survival", figures
            )
            for months, figures in curve.items()
        ),
        FAMILY.finding(chosen, "group", "Early-stage risk group", group),
        FAMILY.finding(chosen, "moved", f"Its {span_of_time(last)} risk of death is moved most by", moved),
    ]


def _charts(case: PatientInputs, chosen: Chosen) -> list[Chart]:
    outlook, curve = _curve(chosen)
    moved = (
        f"What moves the {span_of_time(outlook.horizons[-1])} risk of death from an average patient's (SHAP)"
    )
    return [
        survival_chart("Survival after resection", {"This patient": curve}),
        effects_chart(moved, _effects(chosen, outlook)),
    ]


FAMILY: TableFamily = TableFamily(
    "early-survival", "early-stage survival", "It describes patients who had a resection", _findings, _charts
)
contribute = FAMILY.contribute
