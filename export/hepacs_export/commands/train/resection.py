"""Train DeepDMLR, DeepSPLR and DeepRPLR on a cohort, and write their bundles and a report."""

from pathlib import Path
from typing import Annotated

import typer

from hepacs.domain.errors import InputError
from hepacs_export.options import REPORT, FoldsOption, OutOption, check_training, conclude_training

app = typer.Typer()


@app.command()
def resection(
    cohort: Annotated[Path, typer.Argument(exists=True, help="The table from `hepacs cohort build`.")],
    out: OutOption,
    external: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, metavar="TABLE", help="A cohort only to test on."),
    ] = None,
    folds: FoldsOption = 5,
    compare: Annotated[bool, typer.Option(help="Also measure GBDT, random forest and XGBoost.")] = True,
    processes: Annotated[int | None, typer.Option(min=1, help="Default: one for each core.")] = None,
    public: Annotated[
        bool,
        typer.Option("--public", help="COHORT is the folder of public cohorts: rebuild the shipped models."),
    ] = False,
) -> None:
    """Train DeepDMLR, DeepSPLR and DeepRPLR on a cohort, and write their bundles and a report.

    Nothing changes for patients until `hepacs models activate`.

    Example: hepacs train resection cohort.csv --out trained --external other_hospital.csv
    """
    check_training(cohort, out, public)
    if public and external:
        raise InputError("--public takes no --external: each public cohort is left out in turn.")
    # Imported here, so that --help does not wait for the training libraries.
    from hepacs_export.cohorts.table import read_cohort
    from hepacs_export.tabular.resection.shipped import train_shipped
    from hepacs_export.tabular.resection.site_report import write_report
    from hepacs_export.tabular.resection.site_training import Study, train_site

    if public:
        bundles = train_shipped(cohort, out, processes or -1)
    else:
        study = Study.of(read_cohort(cohort), read_cohort(external) if external else None)
        training = train_site(study, out, folds, compare, processes or -1)
        write_report(training, out / REPORT)
        bundles = training.bundles
    conclude_training(bundles, out, f"hepacs models activate {out}")
