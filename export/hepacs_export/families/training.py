"""Training any recipe. Every figure comes from a sealed ONNX bundle, run as a worker runs it."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hepacs.bundle import Bundle, Manifest
from hepacs.errors import InputError
from hepacs.evidence import Evidence
from hepacs_export.evaluation.bootstrap import Flags
from hepacs_export.evaluation.report import Report
from hepacs_export.families.giveaways import GIVEAWAY_AUC, gives_away
from hepacs_export.families.recipe import (
    LEAST_EVENTS,
    Details,
    Figures,
    Fitted,
    Material,
    Predictions,
    Recipe,
    gain_sentence,
)
from hepacs_export.outcomes.bundling import Measured, Provenance, library_versions, model_inputs, write_card
from hepacs_export.outcomes.cohort import Cohort, Patient
from hepacs_export.outcomes.dataset import LEAST_RECORDED, Dataset, informative, stratified_folds
from hepacs_export.outcomes.validation import Track
from hepacs_workers.prediction.case import Case
from hepacs_workers.prediction.population import KINDS, kind_among
from hepacs_workers.prediction.scaling import Scaling
from hepacs_workers.prediction.table_model import (
    Columns,
    TableModel,
    TableSettings,
    contrast_kind,
    described,
)

_GENERATED = "The cohort is generated: these figures say nothing of patients."


@dataclass(frozen=True)
class Study:
    """A cohort that a recipe can be trained on."""

    recipe: Recipe
    data: Dataset
    inputs: list[str]
    plan: Details
    unseen: list[str]
    left_out: Counter[str]
    giveaways: list[str]

    @classmethod
    def of(cls, recipe: Recipe, cohort: Cohort) -> "Study":
        """Raises InputError, before any training, if the cohort will not do."""
        patients, left_out = _covered(recipe, cohort, recipe.excludes)
        candidates = recipe.candidates(cohort.feature_names)
        data = recipe.dataset(patients, candidates)
        usable = informative(data.with_columns(candidates))
        plan = recipe.plan(data, usable)
        if not usable:
            raise InputError(
                f"No input varies and is recorded for {LEAST_RECORDED:.0%} of the patients. "
                f"These can be used: {described(candidates)}."
            )
        columns, targets = material_of(data, usable).columns, recipe.targets(data, plan).values()
        giveaways = [
            name
            for position, name in enumerate(usable)
            if any(gives_away(columns[:, [position]], labels) for labels in targets)
        ]
        inputs = [name for name in usable if recipe.keeps_giveaways or name not in giveaways]
        if not inputs:
            raise InputError(f"Every input gives the outcome away: {', '.join(giveaways)}.")
        plan = recipe.plan(data, inputs) if giveaways else plan
        return cls(recipe, data, inputs, plan, _unseen(recipe, patients), left_out, giveaways)


@dataclass(frozen=True)
class Trained:
    figures: Figures
    bundle: Bundle | None
    """None if it was not good enough to write."""


def train(
    study: Study,
    provenance: Provenance,
    out: Path,
    folds: int,
    report: Report,
    track: Track,
    spread: float = 0,
) -> Trained:
    """`spread` is the least that intervals allow for another hospital, as `Calibration.cohort_spread`."""
    recipe, data = study.recipe, study.data
    parts = _folds(study, folds)
    held_out: Predictions = {}
    for part in track([*parts, np.zeros(len(data), dtype=bool)], len(parts) + 1):
        material = material_of(data[~part], study.inputs)
        fitted = recipe.fit(material, study.plan)
        manifest = _manifest(study, fitted, material.scaling, provenance, spread)
        with tempfile.TemporaryDirectory() as folder:
            model = TableModel(_seal(Path(folder), fitted, manifest))
            model.load()
        if part.any():
            for name, values in recipe.predict(model, columns_for(model, data[part])).items():
                held_out.setdefault(name, np.zeros((len(data), *values.shape[1:])))[part] = values

    method = f"{folds}-fold cross-validation, with selection, fitting and calibration inside the folds."
    method += f" {_GENERATED}" * provenance.info.generated
    report.heading(f"{recipe.name}: patients that the model had not seen")
    report.paragraph(method)
    _describe_patients(report, len(data), study.left_out)
    if study.giveaways:
        report.warning(giveaway_warning(study))
    figures = recipe.measure(data, held_out, study.plan, report)
    report.paragraph(gain_sentence(figures))
    report.heading(f"{recipe.name}: the model, fitted to everybody")
    fitted.describe(model, report)
    if not figures.beats_chance:
        report.warning("It was not shown to be better than chance, so no bundle was written.")
        return Trained(figures, None)
    if provenance.evidence is Evidence.PUBLIC_DATA and not (figures.gain and figures.gain.lower > 0):
        report.warning("It was not shown to be better than its baseline, so no bundle was written.")
        return Trained(figures, None)
    gain = {"baseline": figures.baseline, "gain": figures.gain and figures.gain.as_json()}
    manifest = manifest.model_copy(update={"performance": figures.for_manifest | gain})
    measured = Measured({}, f"{method} {gain_sentence(figures)}", figures.header, figures.rows)
    unseen = f"It gives nothing for patients with {'; '.join(KINDS[kind].phrase for kind in study.unseen)}."
    (written := out / recipe.name).mkdir()
    write_card(written, manifest, replace(provenance, limits=[*provenance.limits, unseen]), measured)
    return Trained(figures, _seal(written, fitted, manifest))


def evaluate(recipe: Recipe, bundle: Bundle, cohort: Cohort, report: Report) -> Figures:
    """On the patients to whom a worker would give a figure."""
    model = TableModel(bundle)
    kind = (
        cohort.info.modality,
        cohort.info.modality and contrast_kind(cohort.info.modality, cohort.info.contrast),
    )
    if bundle.manifest.radiomics_settings not in (None, cohort.info.radiomics_settings) or (
        model.settings.modality and kind != (model.settings.modality, model.settings.contrast)
    ):
        raise InputError(f"The cohort's modality, contrast or radiomics settings are not {bundle.label}'s.")
    patients, left_out = _covered(recipe, cohort, model.settings.unseen)
    data = recipe.dataset(patients, model.inputs)
    inputs = data.with_columns(model.inputs)
    if lacking := [name for name, known in zip(model.inputs, inputs.known.T, strict=True) if not known.any()]:
        raise InputError(f"The cohort has no values of {', '.join(lacking)}, which {bundle.label} needs.")
    complete, usual = (
        inputs.known.all(axis=1),
        ~model.scaling.far_outside(inputs.low, inputs.high).any(axis=1),
    )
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
    figures = recipe.measure(
        data, recipe.predict(model, columns_for(model, data)), model.settings.details, report
    )
    report.paragraph(gain_sentence(figures))
    return figures


def columns_for(model: TableModel, data: Dataset) -> Columns:
    inputs = data.with_columns(model.inputs)
    return model.scaling.apply(inputs.low, inputs.high)


def giveaway_warning(study: Study) -> str:
    kept = "Used, so check that it was known beforehand" if study.recipe.keeps_giveaways else "Left out"
    names = ", ".join(study.giveaways)
    return f"Each of these alone gives an answer away (AUC {GIVEAWAY_AUC} or more): {names}. {kept}."


def _covered(recipe: Recipe, cohort: Cohort, kinds: Sequence[str]) -> tuple[list[Patient], Counter[str]]:
    kept, left_out = [], Counter(cohort.info.left_out)
    for patient in cohort.patients:
        patient = replace(patient, record=Case(patient.record).record)
        not_hcc = "a diagnosis other than HCC" if patient.record.flag("hcc") is False else None
        if reason := not_hcc or kind_among(kinds, patient.record) or recipe.objection(patient):
            left_out[reason] += 1
        else:
            kept.append(patient)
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


def material_of(data: Dataset, inputs: Sequence[str]) -> Material:
    own = data.with_columns(inputs)
    scaling = Scaling.fit(inputs, own.low, own.high)
    return Material(data, scaling, scaling.apply(own.low, own.high))


def _folds(study: Study, count: int) -> list[Flags]:
    data, targets = study.data, study.recipe.targets(study.data, study.plan).values()
    statuses = (labels.yes + 2 * labels.known for labels in targets)
    return stratified_folds([data.operation, *statuses, data.follow_up["OS"].known, data.centre], count)


def _manifest(
    study: Study, fitted: Fitted, scaling: Scaling, provenance: Provenance, spread: float
) -> Manifest:
    recipe, info = study.recipe, provenance.info
    used = {name for head in fitted.heads.values() for name in head.inputs}
    modality = None if study.data.with_columns(list(used)).is_clinical.all() else info.modality
    heads = {}
    for name, head in fitted.heads.items():
        widened = {"cohort_spread": max(head.calibration.cohort_spread, spread)}
        heads[name] = head.model_copy(update={"calibration": head.calibration.model_copy(update=widened)})
    settings = TableSettings(
        preference=recipe.preference,
        modality=modality,
        contrast=contrast_kind(modality, info.contrast) if modality else None,
        scaling={
            name: scaling.column(position) for position, name in enumerate(scaling.names) if name in used
        },
        heads=heads,
        unseen=study.unseen,
        details=fitted.details,
    )
    return Manifest(
        family=recipe.family,
        name=recipe.name,
        version=provenance.version,
        description=recipe.description,
        evidence=provenance.evidence,
        licence=provenance.licence,
        training_data=provenance.training_data,
        inputs=model_inputs(settings.scaling),
        radiomics_settings=info.radiomics_settings if modality else None,
        settings=settings.model_dump(mode="json"),
        libraries=library_versions(),
    )


def _seal(folder: Path, fitted: Fitted, manifest: Manifest) -> Bundle:
    for name, graph in fitted.files.items():
        (folder / f"{name}.onnx").write_bytes(graph)
    return Bundle.seal(folder, manifest)


def _describe_patients(report: Report, used: int, left_out: Counter[str]) -> None:
    rows = [(f"Left out: {reason}", count) for reason, count in left_out.most_common() if count]
    report.table(("Patients", "Number"), [("Used", used), *rows])
