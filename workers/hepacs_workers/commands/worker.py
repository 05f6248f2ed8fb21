"""Run a worker that analyses the queued scans."""

from typing import Annotated

import typer
from celery.platforms import set_pdeathsig

from hepacs.cli.options import ConfigOption
from hepacs.settings import load_settings
from hepacs.system.logs import start_logging
from hepacs_workers.jobs.worker import run_worker

app = typer.Typer()


@app.command()
def worker(config: ConfigOption = None, embedded: Annotated[bool, typer.Option(hidden=True)] = False) -> None:
    """Run a worker that analyses the queued scans. SIGTERM lets it finish its current job.

    Example: HEPACS_WORKER__DEVICE=cuda hepacs worker --config hepacs.toml
    """
    if embedded:
        set_pdeathsig("SIGTERM")  # a killed `hepacs serve` must leave no worker behind
    start_logging()
    raise typer.Exit(run_worker(load_settings(config)))
