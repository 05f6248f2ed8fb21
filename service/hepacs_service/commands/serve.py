"""Receive scans from PACS and send the results back."""

from typing import Annotated

import typer
from celery.platforms import set_pdeathsig

from hepacs.cli.options import ConfigOption
from hepacs.settings import load_settings
from hepacs.system.logs import start_logging
from hepacs_service import serving
from hepacs_service.console.server import run_console

app = typer.Typer()


@app.command()
def serve(
    config: ConfigOption = None, console_socket: Annotated[int | None, typer.Option(hidden=True)] = None
) -> None:
    """Receive scans from PACS and send the results back. Without a broker_url it also runs a worker.

    Example: hepacs serve --config hepacs.toml
    """
    start_logging()
    if console_socket is None:
        serving.serve(load_settings(config), config)
    else:
        set_pdeathsig("SIGTERM")  # a killed `hepacs serve` must leave no console behind
        run_console(load_settings(config), console_socket)
