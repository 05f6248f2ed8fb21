"""Search nine kinds of classifier for the best model of any table with a column of two classes."""

from pathlib import Path
from typing import Annotated

import typer

from hepacs_export.options import FoldsOption, OutOption, check_training

app = typer.Typer()


@app.command()
def automl(
    table: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="CSV or xlsx.")],
    label: Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")],
    out: OutOption,
    positive: Annotated[
        str | None,
        typer.Option(metavar="VALUE", help="Default: 1, yes, HCC or the like; else the rarer class."),
    ] = None,
    group: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Whose each row is. Default: patient_id, subject or the like."),
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Leave it out. May be repeated.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Use it though it seems to give the label away."),
    ] = None,
    folds: FoldsOption = 5,
    progress_file: Annotated[
        Path | None, typer.Option(hidden=True, help="Gets the share that is done.")
    ] = None,
) -> None:
    """Search nine kinds of classifier for the best model of any table with a column of two classes.

    A quarter of the rows is set aside first, and the figures come from those. Text columns and empty cells
    are welcome.

    Example: hepacs train automl markers.csv --label diagnosis --out trained
    """
    check_training(table, out)
    from hepacs_export.tabular.recipes.automl import AutomlRecipe
    from hepacs_export.tabular.recipes.automl.labelled import TableOptions
    from hepacs_export.tabular.training import train

    options = TableOptions(label, positive, group, ignore or (), keep or ())
    train([AutomlRecipe(table, options, folds, progress_file)], out)
