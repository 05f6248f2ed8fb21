"""Compare the results that were issued with the outcomes that have come in since."""

import typer

from hepacs.cli.options import ConfigOption, JsonOption, site_settings
from hepacs.cli.terminal import print_json
from hepacs_export.options import WITHIN_DAYS, ReportOption, WithinOption

app = typer.Typer()


@app.command()
def live(
    out: ReportOption = None,
    within_days: WithinOption = WITHIN_DAYS,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Compare the results that were issued with the outcomes that have come in since.

    Gives calibration, discrimination, agreement with the surgeons, and the drift of each scanner.

    Example: hepacs evaluate live --out live.html
    """
    from hepacs_export.cohorts.stored import StoredArchive, existing_database
    from hepacs_export.monitoring.evaluation import evaluate_live
    from hepacs_export.monitoring.report import live_report

    settings = site_settings(config)
    with existing_database(settings).read() as session:
        found = evaluate_live(StoredArchive(session, settings), within_days)
    report = live_report(found, pictures=out is not None)
    if out:
        report.write(out)
    if as_json:
        print_json(found.as_json())
    else:
        report.print()
