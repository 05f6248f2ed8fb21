"""Command-line options that the segmenter's training and evaluation share."""

from pathlib import Path
from typing import Annotated

import typer

DataArgument = Annotated[
    list[Path],
    typer.Argument(
        exists=True,
        file_okay=False,
        metavar="DATA...",
        help="Decathlon or nnU-Net folders, or DICOM with SEG.",
    ),
]
SplitsOption = Annotated[
    Path | None,
    typer.Option(
        exists=True,
        dir_okay=False,
        metavar="TABLE",
        help="Columns case, patient and split (train, val, test)."
        " Default: splits.csv in or beside the folder, or else 70, 15 and 15% of the patients.",
    ),
]
