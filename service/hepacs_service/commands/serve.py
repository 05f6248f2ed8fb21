"""Receive scans from PACS and send the results back."""

import typer

from hepacs.cli.options import ConfigOption
from hepacs.settings import load_settings
from hepacs.system.logs import start_logging
from hepacs_service import serving

app = typer.Typer()


@app.command()
def serve(config: ConfigOption = None) -> None:
    """Receive scans from PACS and send the results back. Without a broker_url it also runs a worker.

    Example: hepacs serve --config hepacs.toml
    """
    start_logging()
    serving.serve(load_settings(config), config)
