"""Train the nomograms for recurrence in the year after resection."""

import typer

from hepacs_export.options import CohortArgument, FoldsOption, OutOption, PublicOption, check_training

app = typer.Typer()


@app.command()
def nomogram(
    cohort: CohortArgument, out: OutOption, folds: FoldsOption = 5, public: PublicOption = False
) -> None:
    """Train the nomograms for recurrence in the year after resection.

    The table needs `recurrence` and `rfs_time [mo]`. `hepacs cohort build --sequences` writes one with the
    features of every sequence. Without features, only the clinical nomogram is trained.

    Example: hepacs train nomogram cohort.csv --out trained
    """
    check_training(cohort, out, public)
    from hepacs_export.cohorts.public import WITH_EXACT_AFP_AND_RECURRENCE, read_public_cohorts
    from hepacs_export.cohorts.table import read_cohort
    from hepacs_export.tabular.recipes.nomogram import FINDINGS, NomogramRecipe, RadiomicsNomogram
    from hepacs_export.tabular.training import train

    read = read_public_cohorts(cohort, WITH_EXACT_AFP_AND_RECURRENCE) if public else read_cohort(cohort)
    kinds: list[type[NomogramRecipe]] = [RadiomicsNomogram] if read.feature_names else []
    if not kinds or any(name in patient.record.values for patient in read.patients for name in FINDINGS):
        kinds.append(NomogramRecipe)
    train([kind(read, folds) for kind in kinds], out)
