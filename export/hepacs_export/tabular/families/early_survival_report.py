"""How the early-survival family did beside the staging systems, and what it learnt."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from hepacs.clinical.scores.formulas import FORMULAS
from hepacs.clinical.variable import Kind
from hepacs.clinical.vocabulary import VARIABLES
from hepacs.domain.errors import InputError
from hepacs.report import rounding
from hepacs_export.cohorts.table import Patient
from hepacs_export.evaluation import plots
from hepacs_export.evaluation.bootstrap import Flags
from hepacs_export.evaluation.cox import fit_cox
from hepacs_export.evaluation.discrimination import auc, concordance, delong_test
from hepacs_export.evaluation.report import Report, p_text
from hepacs_export.evaluation.survival import FollowUp, Labels, log_rank_test, survival_at
from hepacs_export.tabular.dataset import Dataset
from hepacs_export.tabular.families.forest import Selection
from hepacs_export.tabular.families.recipe import Predictions
from hepacs_export.tabular.figures import Figures, is_above_chance
from hepacs_workers.stages.predict.families.early_survival import Outlook, shap_values
from hepacs_workers.stages.predict.table_family import span_of_time
from hepacs_workers.stages.predict.table_model import TableModel, label_of, unit_of

STAGING = {"okuda": "Okuda", "jis": "JIS", "cupi": "CUPI", "clip": "CLIP"}
_TREE_DEPTH, _SMALLEST_LEAF = 3, 0.08


def least_score(name: str, patient: Patient, best_is_high: bool = False) -> float:
    """A score with each part that is not recorded at its best, so that every patient has one."""
    if name in FORMULAS and name not in patient.record.values:
        formula = FORMULAS[name]
        return float(
            formula.function(
                *(least_score(each, patient, each in formula.falls_with) for each in formula.inputs)
            )
        )
    span = patient.bands.get(name) or patient.record.span(name)
    return span.high if best_is_high else span.low


def measure(data: Dataset, predictions: Predictions, outlook: Outlook, report: Report) -> Figures:
    follow_up, risks, stages = data.follow_up["OS"], predictions["risk"].T, data.aside
    judged = {
        months: (labels, risk)
        for months, risk in zip(outlook.horizons, risks, strict=True)
        if min((labels := data.event_by("OS", months)).counts) >= 2
    }
    if not judged:
        raise InputError(
            "Too few events: it takes two deaths and two survivors at one of the model's horizons."
        )
    figures: dict[str, Any] = {"c_index": round(concordance(follow_up, risks.mean(axis=0)), 4)}
    rows = []
    for months, (labels, risk) in judged.items():
        area, rivals = auc(labels, risk), {title: auc(labels, score).value for title, score in stages.items()}
        figures[f"OS-{months}"] = {"auc": area.as_json()} | {t: round(a, 4) for t, a in rivals.items()}
        compared = (
            f"{rivals[title]:.3f}, {p_text(delong_test(labels, risk, score).p_value)}"
            for title, score in stages.items()
        )
        rows.append((rounding.horizon(months), "{} / {}".format(*labels.counts), f"{area:.3f}", *compared))
    header = ("Death by", "Yes / no", "AUC", *STAGING.values())
    caption = (
        "Each staging system's AUC, and DeLong's test against the network. Parts of a stage that are not "
        f"recorded count as normal, which weakens it. The network's C is {figures['c_index']:.3f}."
    )
    report.table(header, rows, caption)
    figure, panels = plots.panels([f"Death by {rounding.horizon(months)}" for months in judged])
    for panel, (labels, risk) in zip(panels, judged.values(), strict=True):
        plots.draw_roc(panel, labels, {"Network": risk, **stages})
    report.figure(figure, "ROC curves, weighted for censoring.")

    months, (labels, risk) = max(judged), judged[max(judged)]
    figure, panels = plots.panels(["Risk groups", "Calibration", "Decision curve"])
    figures |= _risk_groups(follow_up, predictions["high"] > 0, outlook, report, panels[0])
    plots.draw_calibration(panels[1], labels, risk)
    plots.draw_decision_curve(panels[2], labels, risk)
    report.figure(figure, f"Kaplan-Meier curves by risk group, and the {span_of_time(months)} risk of death.")
    best = max(stages, key=lambda title: auc(labels, stages[title]).value)
    baseline = f"{best}, the best staging system, in {span_of_time(months)} AUC"
    gain = delong_test(labels, risk, stages[best]).difference
    return Figures(header, rows, figures, is_above_chance(auc(labels, risk)), baseline, gain)


def describe(
    data: Dataset, selection: Selection | None, labels: Labels, model: TableModel, report: Report
) -> None:
    outlook, names = Outlook.model_validate(model.settings.details), data.names
    horizon = span_of_time(outlook.horizons[-1])
    report.paragraph(
        f"High risk is a {horizon} risk of death of {outlook.high_risk_from:.0%} or more (Youden's index)."
    )
    if selection:
        ranked = [
            (label_of(names[at]), f"{selection.importance[at]:.4f}", "yes" if at in selection.kept else "no")
            for at in np.argsort(-selection.importance)
        ]
        report.table(("Variable", "Rise in out-of-bag error", "Used"), ranked, "The random survival forest.")
    columns = data.scaled_by(model.scaling)
    values = shap_values(model, outlook.heads[-1], columns)
    order = np.argsort(np.abs(values).mean(axis=0))
    figure, (bars, swarm) = plots.panels(
        ["Mean size of SHAP value", "Each patient; red is a high value"], 2, left=0.22
    )
    bars.barh([label_of(model.inputs[at]) for at in order], np.abs(values).mean(axis=0)[order])
    heights = np.arange(len(order)) + np.random.default_rng(0).uniform(-0.3, 0.3, values.shape)
    swarm.scatter(values[:, order], heights, 5, columns[:, order].clip(-2, 2), cmap="coolwarm")
    swarm.set(yticks=[], ylim=bars.get_ylim())
    report.figure(figure, f"SHAP values of the {horizon} risk of death, against the average patient.")
    caption = (
        "A decision tree on the same variables. It is for reading: its rates are those of its own patients."
    )
    report.table(
        ("Patients with", "Number", f"{horizon} survival"), _tree(data, model, labels, outlook), caption
    )


def _risk_groups(
    follow_up: FollowUp, high: Flags, outlook: Outlook, report: Report, panel: Any
) -> dict[str, Any]:
    if high.all() or not high.any():
        report.warning("Everybody is in one risk group.")
        return {}
    groups = {"Low risk": follow_up[~high], "High risk": follow_up[high]}
    plots.draw_survival(panel, groups)
    ratio = fit_cox(high[:, None].astype(float), follow_up).hazard_ratio(0)
    chance = log_rank_test(follow_up, high)
    report.table(
        ("Group", "Patients", *(f"Alive at {rounding.horizon(months)}" for months in outlook.horizons)),
        [
            (name, len(own.months), *(survival_at(own, months) for months in outlook.horizons))
            for name, own in groups.items()
        ],
        f"Hazard ratio {ratio}; log-rank test {p_text(chance)}.",
    )
    return {"hazard_ratio": ratio.as_json(), "log_rank_p": chance}


def _tree(data: Dataset, model: TableModel, labels: Labels, outlook: Outlook) -> Iterator[tuple[object, ...]]:
    """Each leaf as a sentence, in the variables' own units. A bound or a gap is what the network sees."""
    scaling, follow_up = model.scaling, data.follow_up["OS"]
    values = np.sinh(data.scaled_by(scaling) * scaling.deviation + scaling.mean) * scaling.knee
    tree = DecisionTreeClassifier(
        max_depth=_TREE_DEPTH, min_weight_fraction_leaf=_SMALLEST_LEAF, random_state=0
    )
    tree.fit(values, labels.yes, labels.weight)
    nodes, leaf_of = tree.tree_, tree.apply(values)

    def leaves(node: int, conditions: list[str]) -> Iterator[tuple[object, ...]]:
        if nodes.feature[node] < 0:
            survival = survival_at(follow_up[leaf_of == node], outlook.horizons[-1])
            yield "; ".join(conditions) or "Any values", int((leaf_of == node).sum()), survival
            return
        sides = _sides(model.inputs[nodes.feature[node]], nodes.threshold[node])
        for child, side in zip((nodes.children_left[node], nodes.children_right[node]), sides, strict=True):
            yield from leaves(child, [*conditions, side])

    yield from leaves(0, [])


def _sides(name: str, threshold: float) -> tuple[str, str]:
    variable, limit = VARIABLES[name], float(threshold)
    if variable.is_numeric:
        amount = (
            f"{rounding.number(limit // 1 if variable.kind is Kind.COUNT else limit)} {unit_of(name)}".strip()
        )
        return f"{variable.label} up to {amount}", f"{variable.label} over {amount}"
    choices, split = variable.choices or ("no", "yes"), int(limit) + 1
    return (
        f"{variable.label}: {' or '.join(choices[:split])}",
        f"{variable.label}: {' or '.join(choices[split:])}",
    )
