"""How a nomogram did, and what it is made of."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hepacs_export.evaluation import plots
from hepacs_export.evaluation.bootstrap import Floats, Interval
from hepacs_export.evaluation.calibration import hosmer_lemeshow
from hepacs_export.evaluation.discrimination import auc, delong_test
from hepacs_export.evaluation.report import Report, p_text
from hepacs_export.evaluation.survival import Labels
from hepacs_export.tabular.dataset import LEAST_RECORDED, Dataset
from hepacs_export.tabular.families.recipe import Predictions
from hepacs_export.tabular.figures import Figures, is_above_chance, require_events
from hepacs_workers.stages.predict.families.nomogram import HEAD, Nomogram, draw
from hepacs_workers.stages.predict.table_model import TableModel

MONTHS = 12
LEAST_ICC = 0.75
EVENT, ADVICE = f"recurrence or death by {MONTHS} months", "Check recurrence and rfs_time."
SCORE, CLINICAL = "score", "clinical"
"""The heads that a radiomics nomogram carries only to be compared with."""
_TITLES = {HEAD: "Nomogram", CLINICAL: "Findings alone", SCORE: "Radiomics score alone"}
_SIZE = "Tumour size alone"


@dataclass(frozen=True)
class Learnt:
    errors: Floats
    """Of the axes' coefficients."""
    weights: Mapping[str, float]
    """Of the features in the score."""
    agreement: Mapping[str, float]


def measure(data: Dataset, labels: Labels, predictions: Predictions, report: Report) -> Figures:
    require_events(labels, EVENT, ADVICE, least=2)
    models = {title: predictions[head] for head, title in _TITLES.items() if head in predictions}
    scores, ours, size = dict(models), predictions[HEAD], data.aside["tumour_size"]
    if (known := np.isfinite(size)).mean() >= LEAST_RECORDED:
        scores[_SIZE] = np.where(known, size, np.median(size[known]))
    tests = {title: delong_test(labels, ours, score) for title, score in scores.items() if score is not ours}
    fits = {title: hosmer_lemeshow(labels, probability) for title, probability in models.items()}
    rows = [
        (
            title,
            f"{auc(labels, score):.3f}",
            p_text(tests[title].p_value) if title in tests else "",
            p_text(fits[title]) if title in fits else "",
        )
        for title, score in scores.items()
    ]
    header = ("Model", "AUC", "DeLong, against the nomogram", "Hosmer-Lemeshow")
    report.table(
        header, rows, "{} had the event within a year, and {} were known not to.".format(*labels.counts)
    )
    figure, (roc, calibration, benefit) = plots.panels(
        ["ROC", "Calibration of the nomogram", "Decision curves"]
    )
    plots.draw_roc(roc, labels, scores)
    plots.draw_calibration(calibration, labels, ours)
    plots.draw_decision_curve(
        benefit, labels, ours, {t: each for t, each in models.items() if each is not ours}
    )
    report.figure(figure, "Recurrence or death within a year, weighted for censoring.")
    figures = {title: auc(labels, score).as_json() for title, score in scores.items()}
    baseline = _TITLES[CLINICAL] if CLINICAL in predictions else _SIZE
    gain = tests[baseline].difference if baseline in tests else None
    measured = {"auc": figures, "hosmer_lemeshow_p": round(fits[_TITLES[HEAD]], 4)}
    return Figures(
        header, rows, measured, is_above_chance(auc(labels, ours)), f"{baseline.lower()}, in AUC", gain
    )


def describe(learnt: Learnt, model: TableModel, report: Report) -> None:
    axes = Nomogram.model_validate(model.settings.details).axes
    rows = [
        (axis.label, axis.coefficient, Interval.ratio(axis.coefficient, error))
        for axis, error in zip(axes, learnt.errors, strict=True)
    ]
    report.table(
        ("Factor", "Coefficient", "Odds ratio"), rows, "A finding that the cohort lacks is left out."
    )
    report.picture(
        draw(model).svg.encode(), "Add up each factor's points, and read the risk.", "image/svg+xml"
    )
    if not learnt.weights:
        return
    if agreement := learnt.agreement:
        stable = sum(icc >= LEAST_ICC for icc in agreement.values())
        report.paragraph(f"{stable} of {len(agreement)} features have an ICC of {LEAST_ICC} or more.")
    else:
        report.warning(
            "No feature was measured on a second mask, so none was dropped for being unrepeatable."
        )
    chosen = [(name, weight, agreement.get(name)) for name, weight in learnt.weights.items()]
    report.table(("Feature in the score", "Weight for one standard deviation", "ICC"), chosen)
