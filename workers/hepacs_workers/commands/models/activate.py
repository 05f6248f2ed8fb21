"""Put bundles in use."""

from typing import Annotated

import typer

from hepacs.cli.options import ConfigOption, operator, site_settings
from hepacs.models.registry import Registry
from hepacs.store import audit
from hepacs.store.database import Database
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
    settings = site_settings(config)
    registry = Registry(settings.models_dir)
    found = [bundle for text in bundles for bundle in registry.resolve(text)]
    for bundle in found:
        check_compatibility(bundle)
    with Database(settings).write() as session:
        audit.record(session, operator(), "activate model", detail=", ".join(each.label for each in found))
        registry.activate(found)
    for bundle in found:
        print(f"{bundle.label} is in use: {bundle.manifest.evidence.meaning}.")
