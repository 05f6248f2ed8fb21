"""Measure a bundle of the nomogram family on another cohort."""

import typer

from hepacs.cli.options import ConfigOption
from hepacs_export.options import ModelOption, ReportOption, TableArgument

app = typer.Typer()


@app.command()
def nomogram(
    cohort: TableArgument, model: ModelOption, out: ReportOption = None, config: ConfigOption = None
) -> None:
    """Measure a bundle of the nomogram family on another cohort.

    Example: hepacs evaluate nomogram later.csv --model trained --out later.html
    """
    from hepacs_export.tabular.families.nomogram import Nomogram
    from hepacs_export.tabular.families.running import evaluate_bundles

    evaluate_bundles(Nomogram(), model, cohort, out, config)
