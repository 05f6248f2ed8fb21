"""Restore a backup into an empty site."""

from pathlib import Path
from typing import Annotated

import typer

from hepacs.cli.options import ConfigOption, site_settings
from hepacs.store.backup import restoring
from hepacs.store.backup.manifest import BackupManifest

app = typer.Typer()


@app.command()
def restore(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, metavar="DIR", help="A backup.")],
    check: Annotated[bool, typer.Option("--check", help="Only check the backup's files.")] = False,
    config: ConfigOption = None,
) -> None:
    """Check a backup, and put it into an empty data_dir and an empty database. Nothing is ever overwritten.

    Example: hepacs restore /mnt/backups/hepacs-monday
    """
    if check:
        BackupManifest.of(folder).verify(folder)
        print("The backup is whole.")
        return
    manifest = restoring.restore(site_settings(config), folder)
    print(
        f"Restored the site as it was at {manifest.made_at.astimezone():%Y-%m-%d %H:%M}. Whatever was erased "
        "or retracted since is back, and whoever was disabled: repeat those before you start the service."
    )
