"""Writing a retraction's rejection note, which names only what its destination got."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pydicom

from hepacs.system.durable import sync
from hepacs.system.logs import silence_libraries


def write_note(rejected: list[Path], target: Path, *, replaced: bool) -> None:
    """Whole or not at all."""
    draft = target.with_suffix(".draft")
    # The report writers' libraries would stay in the listener's process, and double its memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
        apart.submit(_write, rejected, draft, replaced).result()
    sync(draft)
    draft.rename(target)
    sync(target.parent)


def _write(rejected: list[Path], target: Path, replaced: bool) -> None:
    from hepacs_workers.writers import write_rejection_note

    silence_libraries()
    write_rejection_note(
        [pydicom.dcmread(path, stop_before_pixels=True) for path in rejected], target, replaced=replaced
    )
