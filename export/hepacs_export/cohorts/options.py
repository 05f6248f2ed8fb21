"""What the commands that join scans to outcomes share."""

from collections.abc import Iterable, Sequence
from typing import Annotated, TypeVar

import typer
from rich.console import Console
from rich.progress import track

WITHIN_DAYS = 90
WithinOption = Annotated[
    int, typer.Option(min=1, metavar="DAYS", help="The longest time from the scan to the operation.")
]
Step = TypeVar("Step")


def progress(doing: str, steps: Sequence[Step]) -> Iterable[Step]:
    return track(steps, doing, console=Console(stderr=True), transient=True)
