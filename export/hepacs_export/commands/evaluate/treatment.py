"""Measure a bundle of the treatment family on another cohort."""

import typer

from hepacs.cli.options import ConfigOption
from hepacs_export.options import ModelOption, ReportOption, TableArgument

app = typer.Typer()


@app.command()
def treatment(
    cohort: TableArgument, model: ModelOption, out: ReportOption = None, config: ConfigOption = None
) -> None:
    """Measure a bundle of the treatment family on another cohort.

    Example: hepacs evaluate treatment later.csv --model trained --out later.html
    """
    from hepacs_export.tabular.families.running import evaluate_bundles
    from hepacs_export.tabular.families.treatment import Treatment

    evaluate_bundles(Treatment(), model, cohort, out, config)
