"""List the model bundles, and say which are in use."""

import typer

from hepacs.cli.options import ConfigOption, JsonOption
from hepacs.cli.terminal import print_json, print_table
from hepacs.models.registry import Registry
from hepacs.settings import load_settings

app = typer.Typer()


@app.command("list")
def list_models(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """List the model bundles, and say which are in use.

    Example: hepacs models list
    """
    registry = Registry(load_settings(config).models_dir)
    active = registry.active()
    shown = {"name", "version", "family", "evidence"}
    bundles = [
        each.manifest.model_dump(include=shown) | {"active": each in active} for each in registry.known()
    ]
    if as_json:
        print_json(bundles)
        return
    rows = [
        (each["name"], each["version"], each["family"], each["evidence"], "yes" if each["active"] else "")
        for each in bundles
    ]
    print_table(("Name", "Version", "Family", "Evidence", "In use"), rows)
