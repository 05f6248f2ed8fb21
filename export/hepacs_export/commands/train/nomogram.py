"""Train the nomograms for recurrence in the year after resection."""

import typer

from hepacs_export.options import (
    CohortArgument,
    FoldsOption,
    OutOption,
    PublicOption,
    check_training,
)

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
    from hepacs_export.cohorts.public import WITH_EXACT_AFP_AND_RECURRENCE
    from hepacs_export.cohorts.table import read_cohort
    from hepacs_export.tabular.families.nomogram import FINDINGS, Nomogram
    from hepacs_export.tabular.families.running import train_public, train_site

    if public:
        train_public([(Nomogram(), WITH_EXACT_AFP_AND_RECURRENCE)], cohort, out, folds)
        return
    read = read_cohort(cohort)
    recipes = [Nomogram(radiomics=True)] if read.feature_names else []
    if not recipes or any(name in patient.record.values for patient in read.patients for name in FINDINGS):
        recipes.append(Nomogram())
    train_site(recipes, read, out, folds)
