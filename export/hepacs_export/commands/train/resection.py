"""Train DeepDMLR, DeepSPLR and DeepRPLR on a cohort, and write their bundles and a report."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import track

from hepacs.errors import InputError, NeedsReview

app = typer.Typer()


@app.command()
def resection(
    cohort: Annotated[Path, typer.Argument(exists=True, help="The table from `hepacs cohort build`.")],
    out: Annotated[Path, typer.Option(file_okay=False, metavar="DIR", help="A new or empty folder.")],
    external: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, metavar="TABLE", help="A cohort only to test on."),
    ] = None,
    folds: Annotated[int, typer.Option(min=2, max=10, help="Folds of the cross-validation.")] = 5,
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
    # Imported here, so that --help does not wait for the training libraries.
    from hepacs_export.outcomes.cohort import read_cohort
    from hepacs_export.outcomes.shipped import train_shipped
    from hepacs_export.outcomes.site_report import write_report
    from hepacs_export.outcomes.site_training import Study, train_site

    if out.exists() and any(out.iterdir()):
        raise InputError(
            f"{out} is not empty. Give a new folder, so that no old bundle passes for a new one."
        )
    if public != cohort.is_dir() or (public and external):
        raise InputError("Give a cohort table, or else a folder with --public and no --external.")
    if public:
        out.mkdir(parents=True, exist_ok=True)
        bundles = train_shipped(cohort, out, processes or -1, _progress)
    else:
        study = Study.of(read_cohort(cohort), read_cohort(external) if external else None)
        out.mkdir(parents=True, exist_ok=True)
        training = train_site(study, out, folds, compare, processes or -1, _progress)
        write_report(training, out / "report.html")
        bundles = training.bundles
        for name in training.refused:
            print(f"Not written: {name} was not shown to be better than chance.")
    for bundle in bundles:
        print(f"Wrote {bundle.label} ({bundle.manifest.evidence})")
    if not bundles:
        raise NeedsReview(f"No model was good enough to write. See {out / 'report.html'}.")
    print(f"Read {out / 'report.html'}, then: hepacs models activate {out}")


def _progress(steps: Iterable[Any], total: int) -> Iterable[Any]:
    return track(steps, "Training", total=total, console=Console(stderr=True))
