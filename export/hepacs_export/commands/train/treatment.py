"""Train the forests that give the first treatment of like patients, and survival after each."""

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
def treatment(
    cohort: CohortArgument, out: OutOption, folds: FoldsOption = 5, public: PublicOption = False
) -> None:
    """Train the forests that give the first treatment of like patients, and survival after each.

    The table needs `treatment`, and for the curves `death` and `os_time [mo]`.

    Example: hepacs train treatment cohort.csv --out trained
    """
    check_training(cohort, out, public)
    from hepacs_export.cohorts.public import NEWCASTLE, SYSUCC
    from hepacs_export.cohorts.table import read_cohort
    from hepacs_export.tabular.families.running import train_public, train_site
    from hepacs_export.tabular.families.treatment import AllReferrals, IntermediateStage, Treatment

    if public:
        work = [(IntermediateStage(), [SYSUCC]), (AllReferrals(), [NEWCASTLE])]
        train_public(work, cohort, out, folds)
    else:
        train_site([Treatment()], read_cohort(cohort), out, folds)
