"""Writing files so that they survive a power cut."""

import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def sync(path: Path) -> None:
    """Flush a file, or a folder's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(folder: Path, parents: int = 1) -> None:
    """Flush a folder, all that it holds, and the entries that lead to it in so many of its parents."""
    # Side by side, they share the disk's waits.
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(sync, (*folder.rglob("*"), folder, *folder.absolute().parents[:parents])))


def nearest_existing(path: Path) -> Path:
    """The path, or the nearest of its parents that is there. A link counts even if it leads nowhere."""
    return next(filter(os.path.lexists, (path, *path.absolute().parents)))


def make_folder(folder: Path) -> None:
    """Create a folder and its missing parents, closed to other users, and flush their entries."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o750, exist_ok=True)
        sync(folder.parent)


def write_durably(path: Path, *chunks: bytes | memoryview) -> None:
    """Write a file whole or not at all."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync(path.parent)
