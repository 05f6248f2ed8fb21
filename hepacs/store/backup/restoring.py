"""Restoring a backup, only ever into an empty site."""

import shutil
from pathlib import Path

from hepacs.cli.terminal import progress
from hepacs.domain.errors import InputError
from hepacs.settings import Settings
from hepacs.store.backup import dumps
from hepacs.store.backup.manifest import DATA, DUMP, BackupManifest
from hepacs.store.database import Database, newest_revision
from hepacs.system.durable import make_folder, sync


def restore(settings: Settings, backup: Path) -> BackupManifest:
    manifest, database, root = BackupManifest.of(backup), Database(settings, as_found=True), settings.data_dir
    if manifest.revision > newest_revision():
        raise InputError(f"This backup needs hepacs {manifest.software_version} or later.")
    if manifest.database != database.engine.dialect.name:
        raise InputError(
            f"The backup is of {manifest.database}, and the settings name {database.engine.dialect.name}."
        )
    if any(not path.is_dir() for path in root.rglob("*")):
        raise InputError(f"{root} holds files, and a restore overwrites nothing. Move it aside first.")
    if not dumps.is_empty(database):
        raise InputError("The database is not empty, and a restore overwrites nothing. Name a new one.")
    manifest.verify(backup)
    try:
        make_folder(root)
        for name in progress("Copying", manifest.checksums):
            make_folder((root / name).parent)
            shutil.copy2(backup / DATA / name, root / name)
            sync(root / name)
            sync((root / name).parent)
        # Last, so that no row names a file that is not there.
        dumps.load(database, backup / DUMP)
    except BaseException:
        for name in manifest.checksums:
            (root / name).unlink(missing_ok=True)
        raise
    finally:
        database.engine.dispose()
    return manifest
