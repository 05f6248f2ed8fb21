"""What `hepacs train FAMILY` and `hepacs evaluate FAMILY` do, once a command has named the recipes."""

from collections.abc import Sequence
from pathlib import Path

from hepacs_export.cohorts.public import PublicCohort, read_public_cohorts
from hepacs_export.cohorts.table import Cohort, CohortInfo, read_cohort
from hepacs_export.evaluation.report import Report
from hepacs_export.options import REPORT, bundles_named, conclude_training, publish
from hepacs_export.tabular.bundling import Provenance
from hepacs_export.tabular.families.recipe import Recipe
from hepacs_export.tabular.families.training import Study, evaluate, train


def train_site(recipes: Sequence[Recipe], cohort: Cohort, out: Path, folds: int) -> None:
    studies, info = [Study.of(recipe, cohort) for recipe in recipes], cohort.info
    if not all(study.data.is_clinical.all() for study in studies):
        info.require_contrast()
    _train(
        [(each, Provenance.site(info, len(each.data), each.recipe.limits)) for each in studies], out, folds
    )


def train_public(
    work: Sequence[tuple[Recipe, Sequence[PublicCohort]]], folder: Path, out: Path, folds: int
) -> None:
    studies = []
    for recipe, sources in work:
        study = Study.of(recipe, Cohort(read_public_cohorts(folder, sources), CohortInfo(generated=False)))
        studies.append((study, Provenance.public(study.data, sources, recipe.limits)))
    _train(studies, out, folds)


def evaluate_bundles(recipe: Recipe, model: str, table: Path, out: Path | None, config: Path | None) -> None:
    bundles, cohort = bundles_named(model, recipe.family, config), read_cohort(table)
    report = Report(f"The {recipe.family} family on {table.name}")
    for bundle in bundles:
        evaluate(recipe, bundle, cohort, report)
    publish(report, out)


def _train(studies: Sequence[tuple[Study, Provenance]], out: Path, folds: int) -> None:
    report = Report(f"Training: {', '.join(study.recipe.name for study, _ in studies)}")
    bundles = [each for study, provenance in studies for each in train(study, provenance, out, folds, report)]
    report.write(out / REPORT)
    conclude_training(bundles, out, f"hepacs models activate {out}")
