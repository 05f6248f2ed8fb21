"""Go back to the models that were in use before an activation."""

from typing import Annotated

import typer

from hepacs.cli.options import ConfigOption, site_settings
from hepacs.models.registry import Registry

app = typer.Typer()


@app.command()
def rollback(
    names: Annotated[list[str] | None, typer.Argument(help="Default: all of the last activation.")] = None,
    config: ConfigOption = None,
) -> None:
    """Go back to the models that were in use before an activation. Workers follow without a restart.

    Example: hepacs models rollback segmenter
    """
    registry = Registry(site_settings(config).models_dir)
    undone = registry.roll_back(names or [])
    in_use = {bundle.manifest.name: bundle.label for bundle in registry.active()}
    for name in undone:
        print(f"{in_use[name]} is in use again." if name in in_use else f"{name} is no longer in use.")
