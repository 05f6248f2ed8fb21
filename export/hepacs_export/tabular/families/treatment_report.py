"""How the treatment family did, and what it learnt."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepacs.domain.errors import InputError
from hepacs_export.evaluation import plots
from hepacs_export.evaluation.bootstrap import Floats, Interval, bootstrap, bootstrap_mean
from hepacs_export.evaluation.calibration import observed_rate
from hepacs_export.evaluation.discrimination import auc, concordance
from hepacs_export.evaluation.report import Report
from hepacs_export.evaluation.survival import FollowUp, Labels
from hepacs_export.tabular.dataset import Dataset
from hepacs_export.tabular.families.forest import Selection
from hepacs_export.tabular.families.recipe import Predictions
from hepacs_export.tabular.figures import Figures, is_above_chance
from hepacs_workers.stages.predict.families.treatment import (
    GUIDELINE,
    TRANSPLANT,
    Fork,
    Hierarchy,
    name_of,
    shares,
)
from hepacs_workers.stages.predict.table_model import TableModel, label_of

Treatments = NDArray[np.str_]
_NEVER_POOLED = ("resection", "ablation", TRANSPLANT)
_RESAMPLES = 200


def grouped(given: Treatments, named: Sequence[str]) -> Treatments:
    """With the rare treatments that do not aim at a cure taken together as "other"."""
    return np.where(np.isin(given, [*named, *_NEVER_POOLED]), given, "other")


def fork_labels(fork: Fork, given: Treatments) -> Labels:
    return Labels(np.isin(given, fork.yes), np.isin(given, fork.yes + fork.no).astype(float))


def fork_title(fork: Fork) -> str:
    return f"{' or '.join(map(name_of, fork.yes))} against {', '.join(map(name_of, fork.no))}"


def measure(data: Dataset, predictions: Predictions, hierarchy: Hierarchy, report: Report) -> Figures:
    given, forks = grouped(data.operation, hierarchy.treatments), predictions["forks"].T
    named = np.array(hierarchy.treatments)[shares(hierarchy, forks).argmax(axis=1)]
    judged = given != TRANSPLANT
    if not judged.any():
        raise InputError("Every patient had a transplant, which the hierarchy never names.")
    right, usual = (named == given)[judged], (given == hierarchy.commonest)[judged]
    accuracy = _share(right)
    figures: dict[str, Any] = {"accuracy": accuracy.as_json(), "commonest_share": round(usual.mean(), 4)}
    rows = [("The treatment given", str(judged.sum()), f"Accuracy {accuracy:.3f}", f"{usual.mean():.3f}")]
    details, areas = [], []
    for (head, fork), probability in zip(hierarchy.forks.items(), forks, strict=True):
        if min((labels := fork_labels(fork, given)).counts) >= 2:
            yes, said = labels.yes[labels.known], probability[labels.known] >= 0.5
            share, majority = _share(yes == said), max(yes.mean(), 1 - yes.mean())
            areas.append(auc(labels, probability))
            figures[head] = {"accuracy": share.as_json(), "auc": areas[-1].as_json()}
            shown = f"Accuracy {share:.3f}; AUC {areas[-1]:.3f}"
            rows.append((fork_title(fork), str(len(yes)), shown, f"{majority:.3f}"))
            cells = (said[yes], ~said[~yes], yes[said], ~yes[~said])
            details.append((fork_title(fork), *(float(each.mean()) if len(each) else None for each in cells)))
    followed = {}
    for treatment in hierarchy.horizons:
        own = (given == treatment) & data.follow_up["OS"].known
        follow_up, survival = data.follow_up["OS"][own], predictions[treatment][own]
        # C needs deaths that somebody outlasted.
        if own.sum() >= 5 and (follow_up.months[follow_up.event] < follow_up.months.max()).sum() >= 2:
            followed[treatment] = follow_up, survival
            index = _concordance(follow_up, -survival.mean(axis=1))
            figures[f"c_index {treatment}"] = index.as_json()
            rows.append((f"Survival after {name_of(treatment)}", str(own.sum()), f"C {index:.3f}", "0.500"))

    header = ("Output", "Patients", "Figure (95% interval)", "Commonest answer, or chance")
    report.table(header, rows, "A classifier is judged on the patients who had one of its treatments.")
    report.table(("Classifier", "Sensitivity", "Specificity", "PPV", "NPV"), details)
    if never := sorted(set(given[judged].tolist()) - set(hierarchy.treatments)):
        report.warning(f"Never named, as too few in training had it: {', '.join(map(name_of, never))}.")
    pairs = Counter(zip(given.tolist(), named.tolist(), strict=True))
    report.table(
        ("Given", *(f"Named: {name_of(each)}" for each in hierarchy.treatments)),
        [
            (name_of(had), *(pairs[had, each] for each in hierarchy.treatments))
            for had in sorted(set(given.tolist()))
        ],
    )
    figures |= _against_guideline(data, given, named, report)
    _draw_curves(followed, hierarchy, report)
    beats_chance = bool(areas) and is_above_chance(areas[0])
    baseline = f"always naming {name_of(hierarchy.commonest)}, in accuracy"
    return Figures(header, rows, figures, beats_chance, baseline, bootstrap_mean(right.astype(float) - usual))


def describe(
    names: Sequence[str], selections: Mapping[str, Selection], model: TableModel, report: Report
) -> None:
    rows = [
        (title, "; ".join(f"{label_of(names[each])} ({chosen.frequency[each]:.0%})" for each in chosen.kept))
        for title, chosen in selections.items()
    ]
    caption = "The most important first, with the share of bootstrap resamples in which each one helped."
    report.table(("Forest", "Variables selected"), rows, caption)


def _share(right: NDArray[np.bool_]) -> Interval:
    return observed_rate(Labels.certain(right))


def _concordance(follow_up: FollowUp, risk: Floats) -> Interval:
    return bootstrap(lambda rows: concordance(follow_up[rows], risk[rows]), len(risk), resamples=_RESAMPLES)


def _against_guideline(
    data: Dataset, given: Treatments, named: Treatments, report: Report
) -> dict[str, float]:
    stage = data.aside["bclc"]
    staged = np.flatnonzero(np.isfinite(stage) & (given != TRANSPLANT))
    if not len(staged):
        return {}
    advised = list(GUIDELINE.values())
    agreement = float(np.mean([given[row] in advised[int(stage[row])] for row in staged]))
    report.paragraph(
        f"Of {len(staged)} patients with a BCLC stage, {agreement:.0%} had a treatment that the guideline "
        f"gives first for it, and {(named == given)[staged].mean():.0%} had the one that the forests name."
    )
    return {"guideline_agreement": round(agreement, 4)}


def _draw_curves(
    followed: Mapping[str, tuple[FollowUp, Floats]], hierarchy: Hierarchy, report: Report
) -> None:
    if not followed:
        report.warning(
            "No treatment has enough deaths and survivors for a survival curve. See death and os_time."
        )
        return
    figure, panels = plots.panels([f"After {name_of(treatment)}" for treatment in followed])
    for panel, (treatment, (follow_up, survival)) in zip(panels, followed.items(), strict=True):
        panel.plot(hierarchy.horizons[treatment], survival.mean(axis=0), "ko", ms=4, label="Mean prediction")
        plots.draw_survival(panel, {"Kaplan-Meier": follow_up})
    report.figure(
        figure, "Predicted and observed overall survival, among the patients who had each treatment."
    )
