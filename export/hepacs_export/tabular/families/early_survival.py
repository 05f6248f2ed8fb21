"""The early-survival family: a small network for each horizon, on variables that a forest selects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.neural_network import MLPClassifier

from hepacs_export.cohorts.table import Patient
from hepacs_export.evaluation.discrimination import youden_threshold
from hepacs_export.evaluation.report import Report
from hepacs_export.evaluation.survival import Labels, log_rank_scores
from hepacs_export.tabular.dataset import LEAST_EVENTS, Dataset, stratified_folds
from hepacs_export.tabular.families import early_survival_report
from hepacs_export.tabular.families.early_survival_report import STAGING, least_score
from hepacs_export.tabular.families.forest import select_variables
from hepacs_export.tabular.families.recipe import Details, Fitted, Predictions, Recipe, not_resected
from hepacs_export.tabular.figures import Figures, require_events
from hepacs_export.tabular.onnx_export import export_vote
from hepacs_export.tabular.recalibration import Recalibration
from hepacs_export.tabular.voting import fit_network, soft_vote
from hepacs_workers.stages.predict.families.early_survival import FAMILY, Outlook
from hepacs_workers.stages.predict.table_family import survival_curve
from hepacs_workers.stages.predict.table_model import Columns, Head, TableModel

PUBLISHED = ("albi", "plr", "lmr", "afp", "tumour_size", "inr")
# NLR stands for the counts behind it, as in the study, and ALBI for albumin and bilirubin.
_FURTHER = (
    *("age", "sex", "cirrhosis", "decompensation", "smoking", "alcohol", "family_history", "diabetes"),
    *("hypertension", "antiviral_therapy", "ascites", "alt", "ast", "ggt", "nlr", "crp", "globulin", "ldh"),
    *("creatinine", "hbv_dna", "hepatitis_b", "hepatitis_c", "child_pugh", "tumour_count"),
)
_HORIZONS = (12, 36, 60)
_LAYERS = (5, 5, 5)
# Layers this narrow sometimes die at their start, so each head is a vote of several.
_STARTS = 3
_INNER_FOLDS = 3


class EarlySurvival(Recipe):
    family = name = FAMILY.name
    description = "Overall survival after resection of early-stage HCC, and a risk group"
    excludes = (*Recipe.excludes, "beyond_early", "invasion", "metastasis", "child_pugh_c")
    limits = (
        "It describes patients with early-stage HCC who had a resection.",
        "A SHAP value says what moved the model, not what would change the outcome.",
    )

    def __init__(self, select: bool = False) -> None:
        """Without `select`, the study's six variables are used if the cohort has them all."""
        self._select = select

    def objection(self, patient: Patient) -> str | None:
        return not_resected(patient) or (
            None if patient.outcome.overall else "no `death` and `os_time` on record"
        )

    def candidates(self, features: Sequence[str]) -> Sequence[str]:
        return PUBLISHED + _FURTHER

    def dataset(self, patients: Sequence[Patient], inputs: Sequence[str]) -> Dataset:
        stages = {
            title: np.array([least_score(name, each) for each in patients]) for name, title in STAGING.items()
        }
        return replace(Dataset.of(patients, inputs), aside=stages)

    def plan(self, data: Dataset) -> Details:
        labels = {months: data.event_by("OS", months) for months in _HORIZONS}
        best = max(labels, key=lambda months: min(labels[months].counts))
        require_events(labels[best], f"death by {best} months", "Check death and os_time.")
        return Outlook(horizons=[m for m in _HORIZONS if min(labels[m].counts) >= LEAST_EVENTS]).model_dump()

    def targets(self, data: Dataset, plan: Details) -> Mapping[str, Labels]:
        outlook = Outlook.model_validate(plan)
        return {head: data.event_by("OS", m) for head, m in zip(outlook.heads, outlook.horizons, strict=True)}

    def fit(self, data: Dataset, plan: Details) -> Fitted:
        names, selection = data.names, None
        if self._select or not set(PUBLISHED) <= set(names):
            selection = select_variables(data.columns, log_rank_scores(data.follow_up["OS"]), len(PUBLISHED))
        kept = selection.kept if selection else [names.index(name) for name in PUBLISHED]
        columns, targets = data.columns[:, kept], self.targets(data, plan)
        files, heads, risks = {}, {}, {}
        for head, labels in targets.items():
            votes = np.zeros(len(columns))
            for fold in stratified_folds([labels.strata], _INNER_FOLDS):
                votes[fold] = soft_vote(_networks(columns[~fold], labels[~fold]), columns[fold])
            calibration = Recalibration(votes, labels, data.centre).pooled()
            files[head] = export_vote(_networks(columns, labels), columns)[0]
            heads[head] = Head(inputs=[names[at] for at in kept], calibration=calibration)
            risks[head] = calibration.apply(votes)[:, 0]
        *_, last = targets
        details = plan | {"high_risk_from": youden_threshold(targets[last], risks[last])}
        describe = partial(early_survival_report.describe, data, selection, targets[last])
        return Fitted(files, heads, details, describe)

    def predict(self, model: TableModel, columns: Columns) -> Predictions:
        outlook = Outlook.model_validate(model.settings.details)
        risk = 1 - survival_curve(model, outlook.heads, columns)[..., 0].T
        return {"risk": risk, "high": (risk[:, -1] >= outlook.high_risk_from).astype(float)}

    def measure(self, data: Dataset, predictions: Predictions, plan: Details, report: Report) -> Figures:
        return early_survival_report.measure(data, predictions, Outlook.model_validate(plan), report)


def _networks(columns: Columns, labels: Labels) -> dict[str, MLPClassifier]:
    known = columns[labels.known], labels.yes[labels.known], labels.weight[labels.known]
    return {
        f"network {start}": fit_network(*known, _LAYERS, penalty=2.0, steps=80, seed=start)
        for start in range(_STARTS)
    }
