"""Validate the shipped survival models on a site's table, and recalibrate them to it."""

import typer

from hepacs_export.options import CohortArgument, FoldsOption, OutOption, check_training

app = typer.Typer()


@app.command()
def recalibrate(cohort: CohortArgument, out: OutOption, folds: FoldsOption = 5) -> None:
    """Validate the shipped survival models on a site's table, and recalibrate them to it.

    It takes about a hundred resected patients, with the tumours' size and number and the follow-up, and
    no scans. Nothing changes for patients until `hepacs models activate`.

    Example: hepacs models recalibrate resections.xlsx --out recalibrated
    """
    check_training(cohort, out)
    from hepacs_export.cohorts.table import read_cohort
    from hepacs_export.tabular.recipes.resection.recalibrating import RecalibrationRecipe
    from hepacs_export.tabular.training import train

    train([RecalibrationRecipe(read_cohort(cohort), folds)], out)
