"""What a backup holds. It is written last, so a backup that has one is whole."""

import datetime as dt
import hashlib
from pathlib import Path
from typing import Literal

from pydantic import ValidationError, field_validator

from hepacs.cli.terminal import progress
from hepacs.domain.errors import InputError
from hepacs.domain.result import Value

MANIFEST = "backup.json"
DUMP = "database"
DATA = "data"


class BackupManifest(Value):
    format_version: Literal[1] = 1
    software_version: str
    made_at: dt.datetime
    database: str
    """`sqlite` or `postgresql`."""
    revision: str
    dump_checksum: str
    checksums: dict[str, str]
    """SHA-256 of each file, by its path under data_dir."""
    lost: list[str]
    """What the database names and the site no longer had."""

    @field_validator("checksums")
    @classmethod
    def _files_stay_inside(cls, checksums: dict[str, str]) -> dict[str, str]:
        if any(Path(name).is_absolute() or ".." in Path(name).parts for name in checksums):
            raise ValueError("a backup's files lie within it")
        return checksums

    @classmethod
    def of(cls, backup: Path) -> "BackupManifest":
        try:
            return cls.model_validate_json((backup / MANIFEST).read_bytes())
        except FileNotFoundError:
            raise InputError(f"{backup} has no {MANIFEST}: it is no backup, or was not finished.") from None
        except ValidationError:
            raise InputError(f"{backup / MANIFEST} is damaged, or was written by a newer hepacs.") from None

    def verify(self, backup: Path) -> None:
        expected = {DUMP: self.dump_checksum} | {
            f"{DATA}/{name}": each for name, each in self.checksums.items()
        }
        bad = [
            name
            for name in progress("Checking", expected)
            if not (backup / name).is_file() or checksum(backup / name) != expected[name]
        ]
        if bad:
            raise InputError(
                f"The backup is damaged. Files missing or changed: {len(bad)}, such as {bad[0]}."
            )


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
