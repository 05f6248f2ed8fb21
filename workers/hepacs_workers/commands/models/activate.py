"""Put bundles in use."""

from typing import Annotated

import typer

from hepacs.cli.options import ConfigOption, site_settings
from hepacs.models.registry import Registry
from hepacs_workers.compatibility import check_compatibility

app = typer.Typer()


@app.command()
def activate(
    bundles: Annotated[
        list[str], typer.Argument(help="A bundle's folder, a folder of bundles, or NAME@VERSION.")
    ],
    config: ConfigOption = None,
) -> None:
    """Put bundles in use, all or none. Workers take them up with their next job, without a restart.

    Example: hepacs models activate trained/
    """
    registry = Registry(site_settings(config).models_dir)
    found = [bundle for text in bundles for bundle in registry.resolve(text)]
    for bundle in found:
        check_compatibility(bundle)
    registry.activate(found)
    for bundle in found:
        print(f"{bundle.label} is in use: {bundle.manifest.evidence.meaning}.")
