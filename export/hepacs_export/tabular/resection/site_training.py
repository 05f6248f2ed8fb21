"""The nine ensembles on a site's own cohort: checking it, training, measuring, and writing the bundles."""

import json
import math
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hepacs.clinical.vocabulary import RESECTION_BASELINE
from hepacs.domain.errors import InputError
from hepacs.models.bundle import Bundle
from hepacs_export.cohorts.table import Cohort, Patient
from hepacs_export.evaluation.bootstrap import Interval
from hepacs_export.evaluation.calibration import brier_score
from hepacs_export.evaluation.discrimination import auc
from hepacs_export.tabular.bundling import Provenance
from hepacs_export.tabular.card import Measured
from hepacs_export.tabular.dataset import (
    LEAST_EVENTS,
    LEAST_RECORDED,
    Dataset,
    exclusion,
    informative,
    sift,
    stratified_folds,
)
from hepacs_export.tabular.resection.architectures import comparators
from hepacs_export.tabular.resection.bundling import bundle_name, head_title, write_bundle
from hepacs_export.tabular.resection.fitting import Variant
from hepacs_export.tabular.resection.overlap import overlap
from hepacs_export.tabular.resection.validation import Plan, Predictions, Trained, train
from hepacs_workers.stages.predict.targets import DECISION, Horizon, horizons_of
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


@dataclass(frozen=True)
class Study:
    """A cohort that is fit to train on, and what to train."""

    cohort: Cohort
    data: Dataset
    variants: list[Variant]
    left_out: Counter[str]
    unused_columns: list[str]
    external: Dataset | None

    @classmethod
    def of(cls, cohort: Cohort, external: Cohort | None = None) -> "Study":
        """Raises InputError, before any training, if the cohort is too small or the two do not match."""
        patients, left_out = _usable(cohort)
        features = [name for name in cohort.feature_names if not name.startswith(REPEAT)]
        offered = Dataset.of(patients, [*CANDIDATES, *features])
        _require_events(offered)
        data = informative(offered)
        recorded = [name for name, seen in zip(offered.names, offered.known.T, strict=True) if seen.any()]
        unused = [name for name in recorded if name not in data.names]
        clinical, radiomics = data.is_clinical.any(), not data.is_clinical.all()
        variants = [
            variant
            for variant in (RADIOMICS_CLINICAL, RADIOMICS, CLINICAL)
            if (clinical or not variant.screened_clinical) and (radiomics or not variant.radiomics)
        ]
        if not variants:
            raise InputError(f"No input varies and is recorded for {LEAST_RECORDED:.0%} of the patients.")
        if radiomics:
            cohort.info.require_contrast()
        outside = _external(external, cohort, data) if external else None
        return cls(cohort, data, variants, left_out, unused, outside)


@dataclass(frozen=True)
class SiteTraining:
    study: Study
    folds: int
    trained: Trained
    external: dict[str, Predictions]
    bundles: list[Bundle]
    refused: list[str]
    """The bundles that did no better than chance, and so were not written."""


def train_site(study: Study, out: Path, folds: int, compare: bool, processes: int) -> SiteTraining:
    data = study.data
    plan = Plan(HEADS, study.variants, comparators() if compare else (), processes=processes)
    statuses = [data.labels(head).strata for head in HEADS]
    trained = train(data, plan, stratified_folds(statuses, folds))
    external = {v.name: trained.predict(v.name, study.external) for v in study.variants if study.external}
    provenance = Provenance.site(study.cohort.info, len(data), _LIMITS)
    bundles, refused, figures = [], [], {}
    for variant in study.variants:
        ensembles = trained.ensembles[variant.name]
        shared = overlap(data.operation == "AR", trained.held_out[variant.name][DECISION][:, 0])
        for architecture in dict.fromkeys(ensemble.architecture for ensemble in ensembles.values()):
            own = {head: each for head, each in ensembles.items() if each.architecture == architecture}
            measured = _measure(
                study, list(own), folds, trained.held_out[variant.name], external.get(variant.name)
            )
            figures[bundle_name(architecture, variant)] = measured.figures
            if not beats_chance(data, list(own), trained.held_out[variant.name]):
                refused.append(bundle_name(architecture, variant))
                continue
            # A survival bundle carries the decision too, to tell whether like patients had each operation.
            with_decision = own | {DECISION: ensembles[DECISION]}
            bundles.append(write_bundle(out, variant, with_decision, data, provenance, measured, shared))
    out.mkdir(parents=True, exist_ok=True)
    (out / "figures.json").write_text(json.dumps(figures, indent=1) + "\n", encoding="utf-8")
    return SiteTraining(study, folds, trained, external, bundles, refused)


def auc_of(data: Dataset, head: str, predictions: Predictions) -> Interval | None:
    """None where there are too few patients of either class, as in a small external cohort."""
    labels = data.labels(head)
    return auc(labels, predictions[head][:, 0]) if min(labels.counts) >= 2 else None


def _usable(cohort: Cohort) -> tuple[list[Patient], Counter[str]]:
    unrecorded = "the kind of operation is not recorded"
    patients, left_out = sift(
        cohort.patients, lambda each: exclusion(each) or (None if each.outcome.operation else unrecorded)
    )
    return patients, left_out + Counter(cohort.info.left_out)


def _require_events(data: Dataset) -> None:
    if not len(data):
        raise InputError("No eligible patient has an `operation`, which is AR or NAR.")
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
        replace(p, features={name: p.features.get(name) for name in names}) for p in _usable(external)[0]
    ]
    if not patients:
        raise InputError("The external cohort has no eligible patient with an `operation`.")
    trained_on = {mark for patient in cohort.patients for mark in patient.fingerprints}
    if shared := sum(not trained_on.isdisjoint(patient.fingerprints) for patient in patients):
        raise InputError(
            f"{shared} patients are in both cohorts. A model would be tested on what it was trained on."
        )
    return Dataset.of(patients, data.names)


def beats_chance(data: Dataset, heads: list[str], held_out: Predictions) -> bool:
    """The heads of one operation share their patients, so only the two operations count as independent."""
    groups: dict[str, list[Interval]] = {}
    for head in heads:
        group = head if head == DECISION else Horizon.of(head).operation
        groups.setdefault(group, []).append(auc(data.labels(head), held_out[head][:, 0]))
    areas, reaches = np.array(
        [np.mean([(a.value, a.value - a.lower) for a in g], axis=0) for g in groups.values()]
    ).T
    return bool(areas.mean() - np.linalg.norm(reaches) / len(groups) > 0.5)


def _measure(
    study: Study, heads: list[str], folds: int, held_out: Predictions, external: Predictions | None
) -> Measured:
    figures, rows = {}, []
    for head in heads:
        labels = study.data.labels(head)
        area, brier = auc(labels, held_out[head][:, 0]), brier_score(labels, held_out[head][:, 0])
        outside = auc_of(study.external, head, external) if study.external and external else None
        figures[head] = {
            "counts": labels.counts,
            "auc": area.as_json(),
            "brier_score": round(brier, 4),
            "external_auc": outside.as_json() if outside else None,
        }
        counts = "{} / {}".format(*labels.counts)
        rows.append((head_title(head), counts, f"{area}", f"{brier:.3f}", f"{outside or '–'}"))
    method = (
        f"{folds}-fold cross-validation, with every fitted step inside the folds, weighted for censoring."
    )
    if study.cohort.info.generated:
        method += " The cohort is generated: these figures say nothing of patients."
    return Measured(figures, method, ("Output", "Yes / no", "AUC", "Brier score", "External AUC"), rows)
