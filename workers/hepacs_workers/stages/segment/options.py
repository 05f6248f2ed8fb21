"""What the commands that run a segmenter share."""

from pathlib import Path
from typing import Annotated

import typer

from hepacs.models.bundle import Bundle
from hepacs.models.registry import Registry
from hepacs.settings import load_settings
from hepacs_workers.stages.segment.engines import Device
from hepacs_workers.stages.segment.settings import FAMILY

DeviceOption = Annotated[Device, typer.Option(help="auto takes a GPU if one works; cuda stops if none does.")]
DiameterOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="X1,Y1,Z1,X2,Y2,Z2",
        help="A line across a lesion, in patient coordinates (LPS, mm). Give one for each lesion.",
    ),
]
ModelOption = Annotated[
    str,
    typer.Option(
        metavar="BUNDLE",
        help="A bundle's folder or NAME@VERSION. Default: the one in use.",
        show_default=False,
    ),
]


def find_segmenter(model: str, config: Path | None) -> Bundle:
    if model != FAMILY and Path(model).is_dir():
        return Bundle.open(Path(model))
    return Registry(load_settings(config).models_dir).find(model)
