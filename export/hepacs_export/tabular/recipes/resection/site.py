"""The nine ensembles on a site's own cohort: what it has to hold, and how the models did."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hepacs.clinical.vocabulary import RESECTION_BASELINE
from hepacs.domain.errors import InputError
from hepacs_export.cohorts.table import Cohort, Participant
from hepacs_export.evaluation import plots
from hepacs_export.evaluation.bootstrap import Interval
from hepacs_export.evaluation.calibration import brier_score
from hepacs_export.evaluation.discrimination import auc, delong_test
from hepacs_export.evaluation.report import Report, p_text
from hepacs_export.tabular.bundling import Figures
from hepacs_export.tabular.cohort_recipe import Details
from hepacs_export.tabular.dataset import LEAST_EVENTS, Dataset
from hepacs_export.tabular.recipes.resection import input_report
from hepacs_export.tabular.recipes.resection.architectures import comparators
from hepacs_export.tabular.recipes.resection.fitting import Variant
from hepacs_export.tabular.recipes.resection.overlap import overlap
from hepacs_export.tabular.recipes.resection.recipe import Ensembles, ResectionRecipe, predictions_of
from hepacs_export.tabular.training import Predictions
from hepacs_workers.stages.predict.targets import DECISION, head_title, horizons_of
from hepacs_workers.stages.radiomics import REPEAT

HEADS = (DECISION, *(horizon.head for horizon in (*horizons_of("AR"), *horizons_of("NAR"))))
RADIOMICS_CLINICAL = Variant("radiomics-clinical", 2, radiomics=True, screened_clinical=True)
RADIOMICS = Variant("radiomics", 1, radiomics=True)
CLINICAL = Variant("clinical", 0, screened_clinical=True)
CANDIDATES = (*RESECTION_BASELINE, "sex", "hepatitis_b", "alt", "alp", "tumour_size", "tumour_count")
"""What screening may choose from. The surgeons' criteria are not here: they would give the decision away."""
_LIMITS = (
    "DeepDMLR imitates the site's surgeons. It does not show which operation is better.",
    "Survival after each operation describes the patients who had it, not the effect of choosing it.",
    "The manifest holds quantiles of each input, and an SVM holds scaled inputs of some training patients. "
    "Neither has identifiers, but treat the bundle as patient data.",
)


class SiteRecipe(ResectionRecipe):
    heads, limits = HEADS, _LIMITS

    def __init__(
        self, cohort: Cohort, folds: int = 5, external: Cohort | None = None, compare: bool = False
    ) -> None:
        """`external` is only tested on. `compare` also measures GBDT, a random forest and XGBoost."""
        super().__init__(cohort, folds)
        clinical, radiomics = self.data.is_clinical.any(), not self.data.is_clinical.all()
        self.variants = [
            variant
            for variant in (RADIOMICS_CLINICAL, RADIOMICS, CLINICAL)
            if (clinical or not variant.screened_clinical) and (radiomics or not variant.radiomics)
        ]
        # Where there are radiomics, the model without them is only a fallback and is not compared.
        compared = [variant for variant in self.variants if compare and variant.radiomics == radiomics]
        self.comparators = list(itertools.product(compared, comparators()))
        self.external = _external(external, cohort, self.data) if external else None
        self.method += " Patients lost before a horizon count through censoring weights."

    @staticmethod
    def exclusion(patient: Participant) -> str | None:
        unrecorded = None if patient.outcome.operation else "the kind of operation is not recorded"
        return ResectionRecipe.exclusion(patient) or unrecorded

    def candidates(self, features: Sequence[str]) -> Sequence[str]:
        return [*CANDIDATES, *(name for name in features if not name.startswith(REPEAT))]

    def make_plan(self, data: Dataset) -> Details:
        _require_events(data)
        return {}

    @property
    def unused_columns(self) -> list[str]:
        recorded = itertools.compress(self.offered.names, map(any, self.offered.known.T))
        return [name for name in recorded if name not in self.data.names]

    def describe_data(self, report: Report) -> None:
        super().describe_data(report)
        input_report.describe_cohort(report, self.data)
        input_report.describe_unused(report, self.unused_columns)
        input_report.describe_screening(report, self.data)

    def measure(self, model: Ensembles, held_out: Predictions, report: Report) -> dict[str, Figures]:
        variants, outside = list(model), predictions_of(model, self.external) if self.external else {}
        _describe_performance(report, self.data, variants, held_out)
        for variant in dict.fromkeys(variant.name for variant, _ in self.comparators):
            rivals = {rival.name: f"{variant} {rival.name}" for rival in comparators()}
            _compare(report, self.data, variant, rivals, held_out)
        if self.external:
            report.heading("External validation")
            report.paragraph(
                "The final models, unchanged. A value that this cohort lacks is given its training mean."
            )
            input_report.describe_cohort(report, self.external)
            _describe_performance(report, self.external, variants, outside)
        return {
            name: self._figures(v.name, heads, held_out, outside) for name, (v, heads) in self.bundles.items()
        }

    def describe_model(self, model: Ensembles, report: Report) -> None:
        super().describe_model(model, report)
        if RADIOMICS.name in model:
            input_report.describe_radiomics(report, self.data, model[RADIOMICS.name])

    def overlap(self, variant: Variant, held_out: Predictions) -> tuple[float, float]:
        return overlap(self.data.operation == "AR", held_out[f"{variant.name} {DECISION}"][:, 0])

    def _figures(
        self, variant: str, heads: list[str], held_out: Predictions, outside: Predictions
    ) -> Figures:
        figures, rows, areas = {}, [], {}
        external = self.external.measurable(heads) if self.external else {}
        for head in heads:
            labels, probability = self.data.labels(head), held_out[f"{variant} {head}"][:, 0]
            areas[head], brier = auc(labels, probability), brier_score(labels, probability)
            tested = auc(external[head], outside[f"{variant} {head}"][:, 0]) if head in external else None
            figures[head] = {
                "counts": labels.counts,
                "auc": areas[head].as_json(),
                "brier_score": round(brier, 4),
                "external_auc": tested.as_json() if tested else None,
            }
            counts = "{} / {}".format(*labels.counts)
            rows.append((head_title(head), counts, f"{areas[head]}", f"{brier:.3f}", f"{tested or '–'}"))
        header = "Output", "Yes / no", "AUC", "Brier score", "External AUC"
        return Figures(header, rows, figures, beats_chance(areas))


def beats_chance(areas: Mapping[str, Interval]) -> bool:
    """The heads of one operation share their patients, so only the two operations count as independent."""
    groups: dict[str, list[tuple[float, float]]] = {}
    for head, area in areas.items():
        groups.setdefault(head.rpartition("-")[2], []).append((area.value, area.value - area.lower))
    means, reaches = np.array([np.mean(group, axis=0) for group in groups.values()]).T
    return bool(means.mean() - np.linalg.norm(reaches) / len(groups) > 0.5)


def _require_events(data: Dataset) -> None:
    counts = {head: data.labels(head).counts for head in HEADS}
    fewest = min(min(pair) for pair in counts.values())
    if fewest >= LEAST_EVENTS:
        return
    short = [
        f"  {head_title(head)}: {yes} {'AR' if head == DECISION else 'with the event'}, "
        f"{no} {'NAR' if head == DECISION else 'known to be free of it'}"
        for head, (yes, no) in counts.items()
        if min(yes, no) < LEAST_EVENTS
    ]
    advice = (
        f"At these rates that takes about {math.ceil(len(data) * LEAST_EVENTS / fewest)} patients."
        if fewest
        else "Check operation, death, os_time, recurrence and rfs_time, and that follow-up reaches 3 years."
    )
    opening = (
        f"Too few events among {len(data)} eligible patients. Each model needs {LEAST_EVENTS} of each kind:"
    )
    raise InputError("\n".join([opening, *short, advice]))


def _external(external: Cohort, cohort: Cohort, data: Dataset) -> Dataset:
    if external.info.generated and not cohort.info.generated:
        raise InputError("The external cohort is generated, so it cannot test a model of real patients.")
    if not data.is_clinical.all():
        for name in ("modality", "contrast", "radiomics_settings"):
            if getattr(external.info, name) != getattr(cohort.info, name):
                raise InputError(f"The external cohort's {name} differs from the training cohort's.")
    names = cohort.feature_names
    patients = [
        replace(p, features={name: p.features.get(name) for name in names}) for p in external.patients
    ]
    trained_on = {key for patient in cohort.patients for key in patient.fingerprints}
    if shared := sum(not trained_on.isdisjoint(patient.fingerprints) for patient in patients):
        raise InputError(
            f"{shared} patients are in both cohorts. A model would be tested on what it was trained on."
        )
    return Dataset.of(SiteRecipe.covered(external, ())[0], data.names)


def _describe_performance(
    report: Report, data: Dataset, variants: list[str], predictions: Predictions
) -> None:
    """The first variant is the one that a worker prefers."""
    (first, *others), heads = variants, data.measurable(HEADS)
    if too_few := [head_title(head) for head in HEADS if head not in heads]:
        report.warning(f"Too few patients of one class to measure: {', '.join(too_few)}.")
    if not heads:
        return
    _compare(report, data, first, {name: name for name in others}, predictions)
    figures, panels = zip(*(plots.panels(list(map(head_title, heads))) for _ in range(3)), strict=True)
    for (head, labels), roc, fit, use in zip(heads.items(), *panels, strict=True):
        scores = {name: predictions[f"{name} {head}"][:, 0] for name in variants}
        plots.draw_roc(roc, labels, scores)
        plots.draw_calibration(fit, labels, scores[first])
        plots.draw_decision_curve(use, labels, scores[first])
    report.figure(figures[0], "ROC curves, each with its AUC and 95% interval.")
    report.figure(figures[1], f"Calibration of {first}, as the probability of the event, with 95% intervals.")
    report.figure(
        figures[2], f"Decision curves of {first}: a model helps where it lies above both other lines."
    )


def _compare(
    report: Report, data: Dataset, variant: str, rivals: Mapping[str, str], predictions: Predictions
) -> None:
    rows = []
    for head, labels in data.measurable(HEADS).items():
        ours, *others = (predictions[f"{name} {head}"][:, 0] for name in (variant, *rivals.values()))
        tests = [(auc(labels, other), delong_test(labels, ours, other)) for other in others]
        cells = (f"{area}; gain {test.difference:+.2f}, {p_text(test.p_value)}" for area, test in tests)
        rows.append((head_title(head), "{} / {}".format(*labels.counts), auc(labels, ours), *cells))
    caption = (
        f"AUC, of which 0.5 is chance, and the gain of {variant} on each by DeLong's test (uncorrected)."
    )
    report.table(("Output", "AR / NAR, or event / none", variant, *rivals), rows, caption)
