"""Train a model of Couinaud segments."""

import typer

from hepacs.models.bundle import SegmenterRole
from hepacs_export.segmentation.options import (
    FolderOption,
    LabelsArgument,
    MinutesOption,
    OptionalScansOption,
    SplitsOption,
    StepsOption,
    VeinsOption,
)

app = typer.Typer()


@app.command()
def segments(
    labels: LabelsArgument,
    out: FolderOption,
    scans: OptionalScansOption = None,
    veins: VeinsOption = None,
    splits: SplitsOption = None,
    steps: StepsOption = 3000,
    minutes: MinutesOption = None,
    seed: int = 0,
) -> None:
    """Train a model of Couinaud segments, and export it as a bundle in DIR/bundle.

    The labels are 1 to 8. It learns from the shape, so it needs no images.

    Example: hepacs train segments our_segments --out run
    """
    from hepacs_export.anatomy.cases import segment_cases
    from hepacs_export.anatomy.running import run_training
    from hepacs_export.segmentation.volumetric import Budget

    run_training(
        SegmenterRole.SEGMENTS, segment_cases(labels, splits, veins, scans), Budget(steps, minutes), seed, out
    )
