"""Train the network that outlines a lesion from a reader's diameter."""

from pathlib import Path
from typing import Annotated

import typer

from hepacs.cli.options import writable
from hepacs_export.segmentation.options import DataArgument, SplitsOption

app = typer.Typer()


@app.command()
def diameter(
    data: DataArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", file_okay=False, callback=writable, help="The bundle.")],
    shapes: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, metavar="DIR", help="Masks of tumours without images."),
    ] = None,
    steps: Annotated[int, typer.Option(min=1)] = 2000,
    splits: SplitsOption = None,
) -> None:
    """Train the network that outlines a lesion from its diameter, on the scans of the split train.

    Example: hepacs train diameter our_masks --out diameter
    """
    from hepacs_export.diameter.training import train
    from hepacs_export.segmentation.dataset import find_cases
    from hepacs_export.segmentation.volumetric import Budget

    cases = [case for case in find_cases(data, splits) if case.split == "train" and case.tumours_labelled]
    bundle = train(cases, shapes, Budget(steps), out)
    print(f"Wrote {bundle.label}. To use it: hepacs models activate {bundle.folder}")
