"""Training any recipe. Every figure comes from a sealed ONNX bundle, run as a worker runs it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hepacs.cli.terminal import progress
from hepacs.domain.errors import InputError
from hepacs.domain.evidence import Evidence
from hepacs.models.bundle import Bundle
from hepacs.models.registry import Registry
from hepacs_export.cohorts.table import Cohort, Patient
from hepacs_export.evaluation.bootstrap import Flags
from hepacs_export.evaluation.report import Report
from hepacs_export.tabular.bundling import Draft, Provenance
from hepacs_export.tabular.dataset import (
    LEAST_EVENTS,
    LEAST_RECORDED,
    Dataset,
    informative,
    sift,
    stratified_folds,
)
from hepacs_export.tabular.families.recipe import Details, Fitted, Predictions, Recipe
from hepacs_export.tabular.figures import Figures
from hepacs_export.tabular.leakage import LEAKAGE_AUC, leaks_outcome
from hepacs_workers.stages.predict.patient_inputs import PatientInputs
from hepacs_workers.stages.predict.population import KINDS, kind_among
from hepacs_workers.stages.predict.scaling import Scaling
from hepacs_workers.stages.predict.table_model import Head, TableModel, described

_GENERATED = "The cohort is generated: these figures say nothing of patients."


@dataclass(frozen=True)
class Study:
    """A cohort that a recipe can be trained on."""

    recipe: Recipe
    data: Dataset
    plan: Details
    unseen: list[str]
    left_out: Counter[str]
    giveaways: list[str]

    @classmethod
    def of(cls, recipe: Recipe, cohort: Cohort) -> "Study":
        """Raises InputError, before any training, if the cohort will not do."""
        patients, left_out = _covered(recipe, cohort, recipe.excludes)
        candidates = recipe.candidates(cohort.feature_names)
        data = informative(recipe.dataset(patients, candidates))
        plan = recipe.plan(data)
        if not data.names:
            raise InputError(
                f"No input varies and is recorded for {LEAST_RECORDED:.0%} of the patients. "
                f"These can be used: {described(candidates)}."
            )
        targets = recipe.targets(data, plan).values()
        giveaways = [
            name
            for position, name in enumerate(data.names)
            if any(leaks_outcome(data.columns[:, [position]], labels) for labels in targets)
        ]
        if giveaways and not recipe.keeps_giveaways:
            data = data.with_columns([name for name in data.names if name not in giveaways])
            if not data.names:
                raise InputError(f"Every input gives the outcome away: {', '.join(giveaways)}.")
            plan = recipe.plan(data)
        return cls(recipe, data, plan, _unseen(recipe, patients), left_out, giveaways)


def train(study: Study, provenance: Provenance, out: Path, folds: int, report: Report) -> list[Bundle]:
    """Gives no bundle if the model was not good enough to write."""
    recipe, data = study.recipe, study.data
    held_out: Predictions = {}
    # The last fit holds nobody out, and is the one that is kept.
    for part in progress("Training", [*_folds(study, folds), np.zeros(len(data), dtype=bool)]):
        fitted = recipe.fit(seen := data[~part], study.plan)
        draft = _draft(study, fitted, seen.scaling, provenance)
        with draft.on_trial() as bundle:
            model = TableModel(bundle)
            model.load()
        if part.any():
            for name, values in recipe.predict(model, data[part].scaled_by(model.scaling)).items():
                held_out.setdefault(name, np.zeros((len(data), *values.shape[1:])))[part] = values

    method = f"{folds}-fold cross-validation, with selection, fitting and calibration inside the folds."
    if provenance.info.generated:
        method += f" {_GENERATED}"
    report.heading(f"{recipe.name}: patients that the model had not seen")
    report.paragraph(method)
    _describe_patients(report, len(data), study.left_out)
    if study.giveaways:
        report.warning(warning := leakage_warning(study))
        print(warning)
    figures = recipe.measure(data, held_out, study.plan, report)
    report.paragraph(figures.gain_sentence)
    report.heading(f"{recipe.name}: the model, fitted to everybody")
    fitted.describe(model, report)
    return draft.write_if_better(out, figures, method, report)


def evaluate(recipe: Recipe, bundle: Bundle, cohort: Cohort, report: Report) -> Figures:
    """On the patients for whom the bundle would answer."""
    model = TableModel(bundle)
    trained_on = model.settings.modality, model.settings.contrast, bundle.manifest.radiomics_settings
    if any(trained_on) and trained_on != (*cohort.info.kind_of_scan, cohort.info.radiomics_settings):
        raise InputError(f"The cohort's modality, contrast or radiomics settings are not {bundle.label}'s.")
    patients, left_out = _covered(recipe, cohort, model.settings.unseen)
    data = recipe.dataset(patients, model.inputs)
    if lacking := [name for name, known in zip(model.inputs, data.known.T, strict=True) if not known.any()]:
        raise InputError(f"The cohort has no values of {', '.join(lacking)}, which {bundle.label} needs.")
    complete = data.known.all(axis=1)
    usual = ~model.scaling.far_outside(data.low, data.high).any(axis=1)
    left_out["an input is not known"] = int((~complete).sum())
    left_out["an input is far outside training"] = int((complete & ~usual).sum())
    data = data[np.flatnonzero(complete & usual)]
    if not len(data):
        raise InputError(
            f"No patient has all of these within the range of training: {described(model.inputs)}."
        )
    report.heading(bundle.label)
    report.paragraph(
        _GENERATED if cohort.info.generated else "This is a test only if training saw none of them."
    )
    _describe_patients(report, len(data), left_out)
    predictions = recipe.predict(model, data.scaled_by(model.scaling))
    figures = recipe.measure(data, predictions, model.settings.details, report)
    report.paragraph(figures.gain_sentence)
    return figures


def leakage_warning(study: Study) -> str:
    kept = "Used, so check that it was known beforehand" if study.recipe.keeps_giveaways else "Left out"
    names = ", ".join(study.giveaways)
    return f"Each of these alone gives an answer away (AUC {LEAKAGE_AUC} or more): {names}. {kept}."


def _covered(recipe: Recipe, cohort: Cohort, kinds: Sequence[str]) -> tuple[list[Patient], Counter[str]]:
    def objection(patient: Patient) -> str | None:
        not_hcc = "a diagnosis other than HCC" if patient.record.flag("hcc") is False else None
        return not_hcc or kind_among(kinds, patient.record) or recipe.objection(patient)

    with_scores = (
        replace(patient, record=PatientInputs(patient.record).record) for patient in cohort.patients
    )
    kept, left_out = sift(with_scores, objection)
    left_out.update(cohort.info.left_out)
    if not kept:
        reasons = "; ".join(f"{count} with {reason}" for reason, count in left_out.most_common())
        raise InputError(f"No patient is left: {reasons or 'the table has no rows'}.")
    return kept, left_out


def _unseen(recipe: Recipe, patients: Sequence[Patient]) -> list[str]:
    def is_unseen(name: str) -> bool:
        kind = KINDS[name]
        recorded = sum(kind.variable in patient.record.values for patient in patients) / len(patients)
        members = sum(bool(kind.includes(patient.record)) for patient in patients)
        return members < LEAST_EVENTS and (kind.is_grave or recorded >= LEAST_RECORDED)

    return [name for name in KINDS if name in recipe.excludes or is_unseen(name)]


def _folds(study: Study, count: int) -> list[Flags]:
    data, targets = study.data, study.recipe.targets(study.data, study.plan).values()
    statuses = (labels.strata for labels in targets)
    return stratified_folds([data.operation, *statuses, data.follow_up["OS"].known, data.centre], count)


def _draft(study: Study, fitted: Fitted, scaling: Scaling, provenance: Provenance) -> Draft:
    recipe, heads = study.recipe, fitted.heads
    if provenance.evidence is Evidence.PUBLIC_DATA:
        heads = {name: _for_other_hospitals(head) for name, head in heads.items()}
    unseen = f"It gives nothing for patients with {'; '.join(KINDS[kind].phrase for kind in study.unseen)}."
    provenance = replace(provenance, limits=[*provenance.limits, unseen])
    others = {"preference": recipe.preference, "unseen": study.unseen, "details": fitted.details}
    return Draft.of_heads(
        recipe.family, recipe.name, recipe.description, provenance, scaling, heads, fitted.files, **others
    )


def _for_other_hospitals(head: Head) -> Head:
    """One cohort cannot show their spread, so it is at least that behind the shipped survival model."""
    shipped = TableModel.of(Registry().find("deepsplr-afp")).settings.heads["OS-36-any"]
    spread = max(head.calibration.cohort_spread, shipped.calibration.cohort_spread)
    return head.model_copy(
        update={"calibration": head.calibration.model_copy(update={"cohort_spread": spread})}
    )


def _describe_patients(report: Report, used: int, left_out: Counter[str]) -> None:
    rows = [(f"Left out: {reason}", count) for reason, count in left_out.most_common() if count]
    report.table(("Patients", "Number"), [("Used", used), *rows])
