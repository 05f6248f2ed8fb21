"""The treatment family: a hierarchy of random forests, and a random survival forest for each treatment."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hepacs.domain.errors import InputError
from hepacs_export.cohorts.table import Patient
from hepacs_export.evaluation.report import Report
from hepacs_export.evaluation.survival import Labels, log_rank_scores
from hepacs_export.tabular.dataset import LEAST_EVENTS, Dataset
from hepacs_export.tabular.families import treatment_report
from hepacs_export.tabular.families.forest import Forest, class_shares, select_variables, times_of_death
from hepacs_export.tabular.families.recipe import Details, Fitted, Predictions, Recipe
from hepacs_export.tabular.families.treatment_report import fork_labels, fork_title, grouped
from hepacs_export.tabular.figures import Figures
from hepacs_export.tabular.recalibration import Recalibration
from hepacs_workers.stages.predict.families.treatment import (
    FAMILY,
    TRANSPLANT,
    Fork,
    Hierarchy,
    forest_name,
    fork_probabilities,
    name_of,
    survival_heads,
)
from hepacs_workers.stages.predict.table_family import survival_curve
from hepacs_workers.stages.predict.table_model import Columns, Head, TableModel

KEY_VARIABLES = (
    *("age", "bmi", "child_pugh", "varices", "ascites", "ecog", "haemoglobin", "platelets", "albumin", "pt"),
    *("alt", "bilirubin", "creatinine", "afp", "tumour_count", "tumour_size", "bilobar"),
    *("portal_vein_invasion", "metastasis", "ablation_feasible"),
)
"""The twenty that the study kept."""
_FURTHER = (
    *("sex", "cirrhosis", "hepatitis_b", "hepatitis_c", "symptoms", "inr", "infiltrative"),
    *("macrovascular_invasion", "bclc"),
)
_CURATIVE = ("resection", "ablation")
_OTHERS = (
    "TACE",
    "TACE with radiotherapy",
    "radioembolisation",
    "radiotherapy",
    "systemic",
    "supportive",
    "other",
)
_HORIZONS = (6, 12, 24, 36, 48, 60)
_LEAST_AT_A_HORIZON = 10


class Treatment(Recipe):
    family = name = FAMILY.name
    keeps_giveaways = True  # A hospital's protocol may well turn on one variable.
    description = "The first treatment that like patients were given, and their survival after each"
    limits: Sequence[str] = (
        "It imitates the choices made in its cohort. It does not show which treatment is best.",
        "Survival after a treatment describes those who were chosen for it, not the effect of choosing it.",
        "A treatment that under 15 patients had is never named, however well it would suit a patient.",
    )

    def objection(self, patient: Patient) -> str | None:
        return None if _given(patient) else "no `treatment` on record"

    def candidates(self, features: Sequence[str]) -> Sequence[str]:
        return KEY_VARIABLES + _FURTHER

    def dataset(self, patients: Sequence[Patient], inputs: Sequence[str]) -> Dataset:
        given, stage = np.array(list(map(_given, patients)), dtype=str), Dataset.of(patients, ["bclc"])
        exact = np.where(stage.low == stage.high, stage.low, np.nan)[:, 0]
        return replace(Dataset.of(patients, inputs), operation=given, aside={"bclc": exact})

    def plan(self, data: Dataset) -> Details:
        counts = Counter(data.operation.tolist())
        given = grouped(data.operation, [each for each, count in counts.items() if count >= LEAST_EVENTS])
        common = Counter({each: n for each, n in Counter(given.tolist()).items() if n >= LEAST_EVENTS})
        transplants = common.pop(TRANSPLANT, 0)
        if len(common) < 2:
            found = ", ".join(f"{treatment} {count}" for treatment, count in counts.most_common())
            raise InputError(
                f"It takes two treatments besides transplant with {LEAST_EVENTS} patients each, "
                f"and the cohort has: {found}."
            )
        horizons = {}
        for treatment in [*common, TRANSPLANT] if transplants else common:
            own = data[given == treatment]
            if months := [m for m in _HORIZONS if min(own.event_by("OS", m).counts) >= _LEAST_AT_A_HORIZON]:
                horizons[treatment] = months
        return Hierarchy(
            forks=_forks(common), horizons=horizons, commonest=common.most_common(1)[0][0]
        ).model_dump()

    def targets(self, data: Dataset, plan: Details) -> Mapping[str, Labels]:
        hierarchy = Hierarchy.model_validate(plan)
        given = grouped(data.operation, hierarchy.treatments)
        return {head: fork_labels(fork, given) for head, fork in hierarchy.forks.items()}

    def fit(self, data: Dataset, plan: Details) -> Fitted:
        hierarchy = Hierarchy.model_validate(plan)
        files, heads, selections = {}, {}, {}
        for head, labels in self.targets(data, plan).items():
            columns, yes = data.columns[labels.known], labels.yes[labels.known]
            selection = select_variables(columns, yes.astype(float), len(KEY_VARIABLES))
            forest = Forest.tuned(columns[:, selection.kept], yes.astype(float))
            leaves = forest.leaves(class_shares(yes))
            line = Recalibration(
                forest.out_of_bag(leaves)[:, 1], Labels.certain(yes), data.centre[labels.known]
            )
            files[head], selections[fork_title(hierarchy.forks[head])] = forest.export(leaves), selection
            heads[head] = Head(inputs=[data.names[at] for at in selection.kept], calibration=line.pooled())
        given = grouped(data.operation, hierarchy.treatments)
        for treatment, horizons in hierarchy.horizons.items():
            rows = (given == treatment) & data.follow_up["OS"].known
            own, columns, file = data[rows], data.columns[rows], forest_name(treatment)
            follow_up = own.follow_up["OS"]
            scores = log_rank_scores(follow_up)
            selection = select_variables(columns, scores, len(KEY_VARIABLES))
            forest = Forest.tuned(columns[:, selection.kept], scores)
            leaves = forest.leaves(times_of_death(follow_up, horizons))
            dead = forest.out_of_bag(leaves).cumsum(axis=1)
            files[file], selections[f"Survival after {name_of(treatment)}"] = forest.export(leaves), selection
            for step, head in enumerate(survival_heads(treatment, horizons)):
                line = Recalibration(dead[:, step], own.event_by("OS", horizons[step]), own.centre)
                heads[head] = Head(
                    inputs=[data.names[at] for at in selection.kept],
                    calibration=line.pooled(),
                    file=file,
                    classes=list(range(step + 1)),
                )
        return Fitted(files, heads, plan, partial(treatment_report.describe, data.names, selections))

    def predict(self, model: TableModel, columns: Columns) -> Predictions:
        hierarchy = Hierarchy.model_validate(model.settings.details)
        return {"forks": fork_probabilities(model, hierarchy, columns).T} | {
            treatment: survival_curve(model, survival_heads(treatment, months), columns)[..., 0].T
            for treatment, months in hierarchy.horizons.items()
        }

    def measure(self, data: Dataset, predictions: Predictions, plan: Details, report: Report) -> Figures:
        return treatment_report.measure(data, predictions, Hierarchy.model_validate(plan), report)


class IntermediateStage(Treatment):
    """For the public cohort of intermediate-stage patients, which holds few others and no typical ones."""

    name = "treatment-intermediate-stage"
    description = "Resection or TACE for several tumours, as given at one Chinese cancer centre"
    excludes = (*Recipe.excludes, "single", "invasion", "metastasis", "child_pugh_c")
    limits = (
        *Treatment.limits[:2],
        "The cohort is one hospital's patients with intermediate-stage HCC. It records only resection and "
        "embolisation, which is read as TACE, so ablation, transplant and systemic therapy are never named.",
        "Its authors filled missing values by a random forest, and did not mark them.",
        "The intervals of survival take their spread between hospitals from the seven resection cohorts.",
    )


class AllReferrals(Treatment):
    """For the public cohort of one centre's referrals."""

    name = "treatment-newcastle"
    limits = (
        *Treatment.limits[:2],
        "Only 6 of its patients had a resection and 6 a transplant, so it never names either. "
        "Do not use it for patients who could have one.",
        "The cohort is one British centre's, and 120 of its 310 patients came in the pandemic's first year.",
    )


def _given(patient: Patient) -> str | None:
    return patient.treatment or ("resection" if patient.outcome.operation else None)


def _forks(treatments: Mapping[str, int]) -> dict[str, Fork]:
    """Curative or not; then within each side, each treatment in turn against those after it."""
    curative, others = ([each for each in side if each in treatments] for side in (_CURATIVE, _OTHERS))
    forks = [Fork(yes=curative, no=others)] if curative and others else []
    forks += [
        Fork(yes=[side[at]], no=side[at + 1 :]) for side in (curative, others) for at in range(len(side) - 1)
    ]
    return {f"classifier-{number}": fork for number, fork in enumerate(forks, 1)}
