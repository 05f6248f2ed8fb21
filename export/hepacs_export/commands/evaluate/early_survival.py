"""Measure a bundle of the early-survival family on another cohort."""

import typer

from hepacs.cli.options import ConfigOption
from hepacs_export.options import ModelOption, ReportOption, TableArgument

app = typer.Typer()


@app.command()
def early_survival(
    cohort: TableArgument, model: ModelOption, out: ReportOption = None, config: ConfigOption = None
) -> None:
    """Measure a bundle of the early-survival family on another cohort.

    Example: hepacs evaluate early-survival later.csv --model trained --out later.html
    """
    from hepacs_export.tabular.families.early_survival import EarlySurvival
    from hepacs_export.tabular.families.running import evaluate_bundles

    evaluate_bundles(EarlySurvival(), model, cohort, out, config)
