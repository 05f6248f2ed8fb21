"""Compare the results that were issued with the outcomes that have come in since."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from hepacs.errors import InputError
from hepacs.options import ConfigOption, JsonOption
from hepacs.settings import load_settings
from hepacs.terminal import print_json
from hepacs_export.cohorts.options import WITHIN_DAYS, WithinOption, progress

app = typer.Typer()


@app.command()
def live(
    out: Annotated[
        Path | None, typer.Option(dir_okay=False, metavar="FILE.html", help="Also write a report with plots.")
    ] = None,
    within_days: WithinOption = WITHIN_DAYS,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Compare the results that were issued with the outcomes that have come in since.

    Gives calibration, discrimination, agreement with the surgeons, and the drift of each scanner.

    Example: hepacs evaluate live --out live.html
    """
    from hepacs_export.cohorts.stored import StoredArchive, existing_database
    from hepacs_export.live.evaluation import evaluate_live
    from hepacs_export.live.report import live_report

    if out and out.suffix.lower() != ".html":
        raise InputError("--out names a file that ends in .html.")
    settings = load_settings(config)
    with existing_database(settings).read() as session:
        found = evaluate_live(StoredArchive(session, settings), within_days, partial(progress, "Joining"))
    report = live_report(found, pictures=out is not None)
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        report.write(out)
    if as_json:
        print_json(found.as_json())
    else:
        report.print()
