"""Measure a bundle of the automl family on another labelled table."""

import typer

from hepacs.options import ConfigOption
from hepacs_export.families.options import ModelOption, ReportOption, TableArgument, bundles_named, publish

app = typer.Typer()


@app.command()
def automl(
    table: TableArgument, model: ModelOption, out: ReportOption = None, config: ConfigOption = None
) -> None:
    """Measure a bundle of the automl family on another labelled table.

    Example: hepacs evaluate automl later.csv --model trained --out later.html
    """
    from hepacs_export.automl.running import evaluate_table
    from hepacs_export.evaluation.report import Report
    from hepacs_workers.prediction.any_table import FAMILY

    report = Report(f"The {FAMILY} family on {table.name}")
    for bundle in bundles_named(model, FAMILY, config):
        evaluate_table(bundle, table, report)
    publish(report, out)
