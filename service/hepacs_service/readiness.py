"""Whether an image that is sent now could be stored."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from hepacs.settings import Settings
from hepacs.system.durable import nearest_existing
from hepacs.system.logs import describe

_LISTENER_FILE = "listener-problems"


def short_of_disk(settings: Settings, more_bytes: int = 0) -> bool:
    free = shutil.disk_usage(nearest_existing(settings.data_dir)).free
    return free - more_bytes < settings.listener.min_free_disk_mb * 2**20


def storage_problems(settings: Settings) -> list[str]:
    """Found by doing as the listener does: writing a file, and linking it into the spool."""
    if short_of_disk(settings):
        return [f"The disk has under {settings.listener.min_free_disk_mb} MB free, so images are refused."]
    incoming, spool = map(nearest_existing, (settings.data_dir / "incoming", settings.spool_dir))
    try:
        with (
            tempfile.NamedTemporaryFile(prefix=".probe-", dir=incoming) as file,
            tempfile.TemporaryDirectory(prefix=".probe-", dir=spool) as folder,
        ):
            os.write(file.fileno(), b".")
            os.link(file.name, Path(folder, "link"))
    except OSError as error:
        return [f"Files and hard links cannot be made in data_dir, so images are refused: {describe(error)}."]
    return []


def listener_problems(settings: Settings) -> list[str]:
    """As the listener's process last published them."""
    try:
        return (settings.data_dir / _LISTENER_FILE).read_text().splitlines()
    except OSError:
        return []


def publish_listener_problems(settings: Settings, problems: list[str]) -> None:
    if problems != listener_problems(settings):
        with suppress(OSError):  # `storage_problems` then has the cause
            (settings.data_dir / _LISTENER_FILE).write_text("\n".join(problems))
