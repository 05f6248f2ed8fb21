"""The nomogram family: a LASSO score of repeatable features, in a logistic regression with three findings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from onnx import helper
from scipy.special import expit, log_expit
from sklearn.linear_model import LogisticRegression

from hepacs.clinical.vocabulary import VARIABLES
from hepacs.domain.errors import InputError
from hepacs_export.cohorts.table import Patient
from hepacs_export.evaluation.agreement import intraclass_correlation
from hepacs_export.evaluation.bootstrap import Floats
from hepacs_export.evaluation.report import Report
from hepacs_export.evaluation.survival import Labels
from hepacs_export.tabular.dataset import Dataset, stratified_folds
from hepacs_export.tabular.families import nomogram_report
from hepacs_export.tabular.families.nomogram_report import (
    ADVICE,
    CLINICAL,
    EVENT,
    LEAST_ICC,
    MONTHS,
    SCORE,
    Learnt,
)
from hepacs_export.tabular.families.recipe import Details, Fitted, Predictions, Recipe, not_resected
from hepacs_export.tabular.figures import Figures, require_events
from hepacs_export.tabular.onnx_export import checked_graph
from hepacs_export.tabular.recalibration import Recalibration, logistic_fit
from hepacs_workers.stages.predict.families import nomogram
from hepacs_workers.stages.predict.families.nomogram import (
    AFP_LIMIT,
    AFP_UNDECIDED,
    FAMILY,
    HEAD,
    Axis,
    afp_is_undecided,
)
from hepacs_workers.stages.predict.patient_inputs import PatientInputs
from hepacs_workers.stages.predict.table_model import Columns, Head, TableModel
from hepacs_workers.stages.radiomics import REPEAT

FINDINGS = {
    "afp": (f"AFP over {AFP_LIMIT} ng/mL", AFP_LIMIT),
    "macrovascular_invasion": ("Gross vascular invasion", 0.5),
    "non_smooth_margin": ("Non-smooth margin", 0.5),
}
"""Each one's label, and the value above which it is present."""
_INNER_FOLDS = 5
_LASSO_STEPS = np.geomspace(1.2, 8, 7)
"""Values of C, as multiples of the one at which the first feature enters."""
# A weak normal prior keeps a coefficient finite when nearly all with a finding recur.
_PRECISION = 1 / 9


@dataclass(frozen=True)
class _Factor:
    """A line through the model's columns. For a finding, whether that line is above zero."""

    axis: Axis
    weights: Floats
    offset: float

    def of(self, columns: Columns) -> Floats:
        line = columns @ self.weights + self.offset
        return (line > 0).astype(float) if self.axis.is_flag else line


class Nomogram(Recipe):
    family = FAMILY.name
    description = "The risk of recurrence or death in the year after resection"
    excludes = (*Recipe.excludes, "metastasis")
    limits = ("It describes patients who had a resection.",)

    def __init__(self, radiomics: bool = False) -> None:
        self._radiomics, self.preference = radiomics, int(radiomics)
        self.name = "nomogram-radiomics" if radiomics else "nomogram-clinical"

    def objection(self, patient: Patient) -> str | None:
        if not patient.outcome.recurrence_free:
            return "no `recurrence` and `rfs_time` on record"
        return not_resected(patient) or (
            AFP_UNDECIDED if afp_is_undecided(PatientInputs(patient.record)) else None
        )

    def candidates(self, features: Sequence[str]) -> Sequence[str]:
        """Where some features were measured twice, only those."""
        repeated = [name.removeprefix(REPEAT) for name in features if name.startswith(REPEAT)]
        return [*FINDINGS, *((repeated or features) if self._radiomics else ())]

    def dataset(self, patients: Sequence[Patient], inputs: Sequence[str]) -> Dataset:
        measured = {name for patient in patients for name in patient.features}
        repeats = [REPEAT + name for name in inputs if REPEAT + name in measured]
        aside = Dataset.of(patients, [*repeats, "tumour_size"])
        return replace(Dataset.of(patients, inputs), aside=dict(zip(aside.names, aside.low.T, strict=True)))

    def plan(self, data: Dataset) -> Details:
        require_events(self.targets(data, {})[HEAD], EVENT, ADVICE)
        if self._radiomics and data.is_clinical.all():
            raise InputError("No radiomic feature varies and is recorded for most of the patients.")
        return {}

    def targets(self, data: Dataset, plan: Details) -> Mapping[str, Labels]:
        return {HEAD: data.event_by("RFS", MONTHS)}

    def fit(self, data: Dataset, plan: Details) -> Fitted:
        names, columns = data.names, data.columns
        labels = self.targets(data, plan)[HEAD]
        factors = [_finding(data, name) for name in FINDINGS if name in names]
        values = [factor.of(columns) for factor in factors]
        designs, agreement = {HEAD: list(range(len(factors)))}, _agreement(data)
        if self._radiomics:
            score, unseen_scores = _score(data, agreement, labels)
            # On its own patients the score looks better than it is, and would crowd the findings out.
            factors, values = [score, *factors], [unseen_scores, *values]
            designs = {HEAD: list(range(len(factors))), SCORE: [0], CLINICAL: list(range(1, len(factors)))}
        used = np.flatnonzero(np.any([factor.weights for factor in factors], axis=0))
        files, heads, lines = {}, {}, {}
        for head, own in ((head, own) for head, own in designs.items() if own):
            design = np.column_stack([np.ones(len(data)), *(values[at] for at in own)])
            votes = np.zeros(len(data))
            for fold in stratified_folds([labels.strata], _INNER_FOLDS):
                votes[fold] = expit(design[fold] @ _logistic(design[~fold], labels[~fold])[0])
            lines[head] = _logistic(design, labels)
            files[head] = _graph([factors[at] for at in own], lines[head][0], columns, used)
            calibration = Recalibration(votes, labels, data.centre).pooled()
            heads[head] = Head(inputs=[names[at] for at in used.tolist()], calibration=calibration)
        line, information = lines[HEAD]
        axes = [
            factor.axis.model_copy(update={"coefficient": float(each)})
            for factor, each in zip(factors, line[1:], strict=True)
        ]
        weights = {
            names[at]: float(factors[0].weights[at]) for at in used.tolist() if names[at] not in VARIABLES
        }
        learnt = Learnt(np.sqrt(np.diag(np.linalg.inv(information)))[1:], weights, agreement)
        details = nomogram.Nomogram(axes=axes, intercept=line[0]).model_dump()
        return Fitted(files, heads, details, partial(nomogram_report.describe, learnt))

    def predict(self, model: TableModel, columns: Columns) -> Predictions:
        return {head: model.run(head, columns)[:, 0] for head in model.settings.heads}

    def measure(self, data: Dataset, predictions: Predictions, plan: Details, report: Report) -> Figures:
        return nomogram_report.measure(data, self.targets(data, plan)[HEAD], predictions, report)


def _finding(data: Dataset, name: str) -> _Factor:
    (label, limit), scaling = FINDINGS[name], data.scaling
    limits, position = np.full((1, len(scaling.names)), limit, dtype=float), scaling.names.index(name)
    # The limit is held to the training range, and where all are above it, nobody must count as at it.
    threshold = float(scaling.apply(limits, limits)[0, position]) - (scaling.quantiles[position, 0] > limit)
    return _Factor(
        Axis(label=label, coefficient=0), (np.arange(limits.size) == position).astype(float), -threshold
    )


def _agreement(data: Dataset) -> dict[str, float]:
    """Each feature's ICC between the two masks, if there is a second."""
    return {
        name: intraclass_correlation(first, data.aside[REPEAT + name])
        for name, first in zip(data.names, data.low.T, strict=True)
        if REPEAT + name in data.aside
    }


def _score(data: Dataset, agreement: Mapping[str, float], labels: Labels) -> tuple[_Factor, Floats]:
    """The LASSO score, and each patient's from a fit that did not see them."""
    names = data.names
    stable = [
        at
        for at, name in enumerate(names)
        if name not in VARIABLES and (not agreement or agreement[name] >= LEAST_ICC)
    ]
    if not stable:
        raise InputError(f"No feature has an ICC of {LEAST_ICC} between the two masks.")
    columns, known = data.columns[:, stable].astype(float), labels.known
    residual = labels.weight * (labels.yes - np.average(labels.yes, weights=labels.weight))
    strengths = _LASSO_STEPS / np.abs(residual @ columns).max()

    def lasso(strength: float, rows: np.ndarray) -> LogisticRegression:
        # The solver penalises the intercept too, unless that is scaled up.
        model = LogisticRegression(
            C=strength, l1_ratio=1, solver="liblinear", intercept_scaling=10, tol=1e-3, random_state=0
        )
        return model.fit(columns[rows], labels.yes[rows], labels.weight[rows])

    unseen = np.zeros((len(strengths), len(columns)))
    for fold in stratified_folds([labels.strata], _INNER_FOLDS):
        for step, strength in enumerate(strengths):
            fitted = lasso(strength / (~fold).mean(), ~fold & known)
            unseen[step, fold] = fitted.decision_function(columns[fold])
    # The best penalty that keeps a feature.
    for step in np.argsort(-log_expit(unseen * np.where(labels.yes, 1, -1)) @ labels.weight):
        if (model := lasso(strengths[step], known)).coef_.any():
            break
    weights, scores = np.zeros(len(names)), model.decision_function(columns)
    weights[stable] = model.coef_[0]
    axis = Axis(label="Radiomics score", coefficient=0, low=scores.min(), high=scores.max(), is_flag=False)
    return _Factor(axis, weights, float(model.intercept_[0])), unseen[step]


def _logistic(design: Floats, labels: Labels) -> tuple[Floats, Floats]:
    return logistic_fit(design, labels.yes, labels.weight, np.full(design.shape[1], _PRECISION))


def _graph(factors: Sequence[_Factor], line: Floats, columns: Columns, used: np.ndarray) -> bytes:
    nodes = [
        helper.make_node("Gemm", ["columns", "weights", "offsets"], ["lines"]),
        helper.make_node("Greater", ["lines", "zero"], ["above"]),
        helper.make_node("Where", ["above", "one", "zero"], ["present"]),
        helper.make_node("Where", ["is_flag", "present", "lines"], ["factors"]),
        helper.make_node("Gemm", ["factors", "coefficients", "intercepts"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["probabilities"]),
    ]
    numbers = {
        "weights": np.array([factor.weights[used] for factor in factors]).T,
        "offsets": [factor.offset for factor in factors],
        "zero": 0,
        "one": 1,
        "coefficients": np.outer(line[1:], [0, 1]),
        "intercepts": [0, line[0]],
    }
    constants = {name: np.asarray(value, dtype=np.float32) for name, value in numbers.items()}
    constants["is_flag"] = np.array([factor.axis.is_flag for factor in factors])
    risk = expit(line[0] + np.column_stack([factor.of(columns) for factor in factors]) @ line[1:])
    return checked_graph(nodes, constants, columns[:, used], np.c_[1 - risk, risk], "nomogram")
