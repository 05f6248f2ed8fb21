"""How `hepacs fetch` tells the listener, in another process, that a study is coming by C-MOVE.

The images should name who asked for them, but some archives leave that out or name themselves.
"""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hepacs.system.durable import make_folder

LONGEST_MOVE_SECONDS = 3600
"""An archive need not say anything until the whole study has gone, perhaps from tape."""


@contextmanager
def announced(incoming_dir: Path, study_uid: str) -> Iterator[None]:
    make_folder(incoming_dir)
    _marker(incoming_dir, study_uid).touch()
    try:
        yield
    finally:
        _marker(incoming_dir, study_uid).unlink(missing_ok=True)


def is_announced(incoming_dir: Path, study_uid: str) -> bool:
    try:
        return time.time() - _marker(incoming_dir, study_uid).stat().st_mtime < LONGEST_MOVE_SECONDS
    except FileNotFoundError:
        return False


def _marker(incoming_dir: Path, study_uid: str) -> Path:
    return incoming_dir / f"{hashlib.sha256(study_uid.encode()).hexdigest()}.move"
