"""Measure a bundle of the automl family on another labelled table."""

import typer

from hepacs.cli.options import ConfigOption
from hepacs_export.options import ModelOption, ReportOption, TableArgument

app = typer.Typer()


@app.command()
def automl(
    table: TableArgument, model: ModelOption, out: ReportOption = None, config: ConfigOption = None
) -> None:
    """Measure a bundle of the automl family on another labelled table.

    Example: hepacs evaluate automl later.csv --model trained --out later.html
    """
    from hepacs_export.tabular.automl.running import evaluate_bundles

    evaluate_bundles(model, table, out, config)
