"""Command-line options that many commands share."""

from pathlib import Path
from typing import Annotated

import typer

ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        envvar="HEPACS_CONFIG",
        exists=True,
        dir_okay=False,
        metavar="FILE",
        help="Settings in TOML. Default: hepacs.toml in this folder, if there is one.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
