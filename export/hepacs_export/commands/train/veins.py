"""Train a model of the liver's veins."""

import typer

from hepacs.models.bundle import SegmenterRole
from hepacs_export.segmentation.options import (
    FolderOption,
    LabelsArgument,
    MinutesOption,
    ScansOption,
    SplitsOption,
    StepsOption,
)

app = typer.Typer()


@app.command()
def veins(
    labels: LabelsArgument,
    out: FolderOption,
    scans: ScansOption,
    splits: SplitsOption = None,
    steps: StepsOption = 3000,
    minutes: MinutesOption = None,
    seed: int = 0,
) -> None:
    """Train a model of the liver's veins, and export it as a bundle in DIR/bundle.

    Any label but 0 is a vein. The images are of the portal phase.

    Example: hepacs train veins our_veins --scans our_masks --out run
    """
    from hepacs_export.anatomy.cases import vein_cases
    from hepacs_export.anatomy.running import run_training
    from hepacs_export.segmentation.volumetric import Budget

    run_training(SegmenterRole.VEINS, vein_cases(labels, scans, splits), Budget(steps, minutes), seed, out)
