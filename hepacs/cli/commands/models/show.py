"""Show a bundle's training data, inputs and measured performance."""

from typing import Annotated

import typer
import yaml

from hepacs.cli.options import ConfigOption, JsonOption
from hepacs.cli.terminal import print_json, printable
from hepacs.models.registry import Registry
from hepacs.settings import load_settings

app = typer.Typer()


@app.command()
def show(
    bundle: Annotated[str, typer.Argument(help="NAME, NAME@VERSION or a folder.")],
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show a bundle's training data, inputs and measured performance.

    Example: hepacs models show segmenter
    """
    found = Registry(load_settings(config).models_dir).resolve(bundle)
    manifests = [each.manifest.model_dump(mode="json") for each in found]
    if as_json:
        print_json(manifests[0] if len(manifests) == 1 else manifests)
    else:
        print(printable(yaml.safe_dump_all(manifests, sort_keys=False, allow_unicode=True)))
