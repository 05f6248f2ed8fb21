"""What `hepacs train FAMILY` and `hepacs evaluate FAMILY` do, once a command has named the recipes."""

from collections.abc import Sequence
from pathlib import Path

from hepacs.errors import InputError, NeedsReview
from hepacs.terminal import print_table
from hepacs_export.evaluation.report import Report
from hepacs_export.families import public
from hepacs_export.families.options import bundles_named, progress, publish
from hepacs_export.families.recipe import Recipe, gain_sentence
from hepacs_export.families.training import Study, evaluate, giveaway_warning, train
from hepacs_export.outcomes.bundling import Provenance, site_provenance
from hepacs_export.outcomes.cohort import Cohort, read_cohort
from hepacs_export.outcomes.public_cohorts import PublicCohort
from hepacs_workers.prediction.table_model import contrast_kind


def train_site(recipes: Sequence[Recipe], cohort: Cohort, out: Path, folds: int) -> None:
    studies, info = [Study.of(recipe, cohort) for recipe in recipes], cohort.info
    has_radiomics = any(not study.data.with_columns(study.inputs).is_clinical.all() for study in studies)
    if has_radiomics and info.modality and contrast_kind(info.modality, info.contrast) == "unknown":
        raise InputError(
            "A radiomics model needs the kind of contrast agent: set `contrast` beside the table."
        )
    _train(
        {
            each.recipe.name: (each, site_provenance(info, len(each.data), each.recipe.limits))
            for each in studies
        },
        out,
        folds,
        0,
    )


def train_public(
    work: Sequence[tuple[Recipe, Sequence[PublicCohort]]], folder: Path, out: Path, folds: int
) -> None:
    studies = {}
    for recipe, sources in work:
        study = Study.of(recipe, public.public_cohort(folder, sources))
        studies[recipe.name] = study, public.public_provenance(study, sources)
    _train(studies, out, folds, public.spread_between_hospitals())


def evaluate_bundles(recipe: Recipe, model: str, table: Path, out: Path | None, config: Path | None) -> None:
    bundles, cohort = bundles_named(model, recipe.family, config), read_cohort(table)
    report = Report(f"The {recipe.family} family on {table.name}")
    for bundle in bundles:
        evaluate(recipe, bundle, cohort, report)
    publish(report, out)


def _train(studies: dict[str, tuple[Study, Provenance]], out: Path, folds: int, spread: float) -> None:
    out.mkdir(parents=True, exist_ok=True)
    report, written = Report(f"Training: {', '.join(studies)}"), 0
    for name, (study, provenance) in studies.items():
        if study.giveaways:
            print(giveaway_warning(study))
        trained = train(study, provenance, out, folds, report, progress, spread)
        print_table(trained.figures.header, trained.figures.rows)
        print(gain_sentence(trained.figures))
        if trained.bundle:
            written += 1
            print(f"Wrote {trained.bundle.label} ({provenance.evidence})\n")
        else:
            rival = "its baseline" if trained.figures.beats_chance else "chance"
            print(f"Not written: {name} was not shown to be better than {rival}.\n")
    report.write(out / "report.html")
    if not written:
        raise NeedsReview(f"No model was good enough to write. See {out / 'report.html'}.")
    print(f"Read {out / 'report.html'}, then: hepacs models activate {out}")
