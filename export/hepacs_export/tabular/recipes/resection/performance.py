"""How resection models did on patients that they had not seen, in the terms that TRIPOD+AI asks for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepacs.report import rounding
from hepacs_export.cohorts.table import Participant
from hepacs_export.evaluation import plots
from hepacs_export.evaluation.bootstrap import Flags, Floats, Interval, Rows, bootstrap
from hepacs_export.evaluation.calibration import brier_score, calibration_line, observed_rate
from hepacs_export.evaluation.discrimination import auc, concordance
from hepacs_export.evaluation.report import Report
from hepacs_export.evaluation.survival import FollowUp, Labels
from hepacs_export.tabular.dataset import Dataset
from hepacs_workers.stages.predict.targets import DECISION, Horizon, head_title

Risks = Mapping[str, Floats]
"""By head, each patient's probability of the event, or of AR."""
HEADER = "Output", "Yes / no", "AUC", "Brier score", "Calibration slope", "Intercept", "Predicted / observed"
CAPTION = (
    "Yes is the event, or AR. A calibration slope should be 1 and an intercept 0; an intercept above 0 says "
    "that there were more events than predicted. Predicted and observed are the share free of the event, "
    "or with AR. Intervals are 95%."
)
LEAST_MEASURED = 5
_RESAMPLES = 200
_SUBGROUPS = {"sex": 0, "age": 60, "tumour_size": 5, "tumour_count": 1, "cirrhosis": 0}
_SIDES = {
    "sex": ("Women", "Men"),
    "age": ("Age up to 60", "Age over 60"),
    "tumour_size": ("Size up to 5 cm", "Size over 5 cm"),
    "tumour_count": ("One tumour", "Several tumours"),
    "cirrhosis": ("No cirrhosis", "Cirrhosis"),
}


def c_index(follow_up: FollowUp, risk: Floats, groups: NDArray, less: Floats | None = None) -> Interval:
    """Harrell's C, or its gain over the risks in `less`.

    Only patients of one group, such as a fold, are paired: those of two were ranked by different models.
    The groups count by their events.
    """

    def statistic(rows: Rows) -> float:
        parts = [rows[groups[rows] == name] for name in np.unique(groups)]
        found = np.array([concordance(follow_up[part], risk[part]) for part in parts])
        if less is not None:
            found -= [concordance(follow_up[part], less[part]) for part in parts]
        events = np.array([follow_up.event[part].sum() for part in parts]) * np.isfinite(found)
        return float(np.nansum(found * events) / events.sum()) if events.any() else np.nan

    return bootstrap(statistic, len(risk), groups, _RESAMPLES)


def folds_of(held_out: Sequence[Flags]) -> Rows:
    return np.argmax(held_out, axis=0)


def last_of(risks: Risks, endpoint: str) -> str | None:
    """The endpoint's head for any operation at its longest horizon."""
    own = [head for head in risks if head.startswith(f"{endpoint}-") and head.endswith("-any")]
    return max(own, key=lambda head: Horizon.of(head).months, default=None)


def measure_heads(data: Dataset, risks: Risks) -> tuple[list[tuple[str, ...]], dict[str, Any]]:
    """The rows under `HEADER`, and the same for a manifest. A head with too few patients has neither."""
    rows, figures = list[tuple[str, ...]](), dict[str, Any]()
    for head, labels in data.measurable(risks, LEAST_MEASURED).items():
        risk, (shown, probability) = risks[head], _as_reported(head, labels, risks[head])
        area = auc(labels, risk)
        brier = brier_score(labels, risk)
        intercept, slope = calibration_line(labels, risk)
        predicted, observed = float(np.average(probability, weights=labels.weight)), observed_rate(shown)
        cells = f"{area}", f"{brier:.3f}", f"{slope}", f"{intercept:+.2f}", f"{predicted:.2f} / {observed}"
        rows.append((head_title(head), "{} / {}".format(*labels.counts), *cells))
        intervals = {
            "auc": area,
            "calibration_slope": slope,
            "calibration_intercept": intercept,
            "observed": observed,
        }
        figures[head] = {name: each.as_json() for name, each in intervals.items()}
        figures[head] |= {
            "counts": labels.counts,
            "brier_score": round(brier, 4),
            "predicted": round(predicted, 4),
        }
    return rows, figures


def draw_heads(report: Report, data: Dataset, models: Mapping[str, Risks]) -> None:
    """The ROC curves of all `models`, and the calibration and decision curves of the first."""
    first, risks = next(iter(models.items()))
    if not (heads := data.measurable(risks, LEAST_MEASURED)):
        return
    titles = [list(map(title, heads)) for title in (_event_title, head_title, _event_title)]
    figures, panels = zip(*map(plots.panels, titles), strict=True)
    for (head, labels), roc, fit, use in zip(heads.items(), *panels, strict=True):
        plots.draw_roc(roc, labels, {name: own[head] for name, own in models.items()})
        plots.draw_calibration(
            fit, *_as_reported(head, labels, risks[head]), "AR" if head == DECISION else "survival"
        )
        plots.draw_decision_curve(use, labels, risks[head])
    report.figure(figures[0], "ROC curves, each with its AUC and 95% interval.")
    report.figure(
        figures[1], f"Calibration of {first}: groups of patients by their estimate, with 95% intervals."
    )
    report.figure(
        figures[2], f"Decision curves of {first}: a model helps where it lies above both other lines."
    )


def describe_subgroups(
    report: Report, data: Dataset, patients: Sequence[Participant], risks: Risks, folds: Rows
) -> None:
    known = Dataset.of(patients, list(_SUBGROUPS))
    groups = {f"Had {name}": data.operation == name for name in ("AR", "NAR")}
    for (name, limit), low, high in zip(_SUBGROUPS.items(), known.low.T, known.high.T, strict=True):
        groups |= dict(zip(_SIDES[name], (high <= limit, low > limit), strict=True))
    groups |= {f"Centre: {name}": data.centre == name for name in np.unique(data.centre).tolist() if name}
    for endpoint, follow_up in data.follow_up.items():
        if not (head := last_of(risks, endpoint)):
            continue
        rows: list[tuple[object, ...]] = []
        for title, group in groups.items():
            members = group & follow_up.known
            own, risk = follow_up[members], risks[head][members]
            if members.any() and min((labels := data[members].labels(head)).counts) >= LEAST_MEASURED:
                observed = observed_rate(Labels(~labels.yes, labels.weight))
                index = c_index(own, risk, folds[members])
                rows.append((title, len(risk), own.event.sum(), index, 1 - risk.mean(), observed))
            elif members.any():
                rows.append((title, len(risk), own.event.sum(), "too few", None, None))
        header = "Subgroup", "Patients", "Events", "C", f"Predicted {head_title(head)}", "Observed"
        report.table(
            header, rows, f"{endpoint} by subgroup. Small groups differ by chance: read the intervals."
        )


def prediction_columns(
    patients: Sequence[Participant], data: Dataset, folds: Rows, held_out: Mapping[str, Floats]
) -> dict[str, list[Any]]:
    """For predictions.csv. As in a result, a figure is the chance of being free of the event, or of AR."""
    columns: dict[str, list[Any]] = {
        "row": [patient.row for patient in patients],
        "fold": (folds + 1).tolist(),
    }
    columns |= {"centre": data.centre.tolist(), "operation": data.operation.tolist()}
    for endpoint, follow_up in data.follow_up.items():
        columns[f"{endpoint} months"] = _cells(follow_up.months)
        columns[f"{endpoint} event"] = _cells(np.where(follow_up.known, follow_up.event, np.nan))
    for name, risk in held_out.items():
        figures = risk if name.endswith(f" {DECISION}") else 1 - risk[:, [0, 2, 1]]
        columns |= {
            name + end: _cells(own) for end, own in zip(("", " lower", " upper"), figures.T, strict=True)
        }
    return columns


def _cells(values: Floats) -> list[float | None]:
    return [None if np.isnan(value) else value for value in values.round(4).tolist()]


def _as_reported(head: str, labels: Labels, risk: Floats) -> tuple[Labels, Floats]:
    return (labels, risk) if head == DECISION else (Labels(~labels.yes, labels.weight), 1 - risk)


def _event_title(head: str) -> str:
    if head == DECISION:
        return "AR"
    event = "Death" if Horizon.of(head).endpoint == "OS" else "Recurrence or death"
    return f"{event} by {rounding.horizon(Horizon.of(head).months)}"
