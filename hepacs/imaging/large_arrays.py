"""Arrays on a scan's grid that are too large for a worker's memory.

They are ordinary arrays, backed by a file with no name, so the system can take their memory back at any time.
"""

import errno
import math
import mmap
import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from weakref import WeakSet

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hepacs.imaging.boxes import Box

MOST_BYTES_IN_MEMORY = 2**27
"""For one array: 128 slices of 512 × 512 in float32, or the mask of 512."""
SLAB_VOXELS = 2**23

_mappings: WeakSet[mmap.mmap] = WeakSet()
_mappings_lock = threading.Lock()
_folder: Path | None = None


def use_folder(folder: Path) -> None:
    """In place of the system's temporary folder, which may itself be in memory."""
    global _folder
    _folder = folder


def zeros(shape: Sequence[int], dtype: DTypeLike) -> NDArray:
    """As `np.zeros`. Raises OSError if the disk has no room for a large one."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= MOST_BYTES_IN_MEMORY or not hasattr(os, "posix_fallocate"):
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile(dir=_folder) as file:
        os.posix_fallocate(file.fileno(), 0, size)  # A disk that filled up later would kill the process.
        try:
            mapping = mmap.mmap(file.fileno(), size)
        except OSError as error:
            raise (MemoryError() if error.errno == errno.ENOMEM else error) from None
    with _mappings_lock:
        _mappings.add(mapping)
    return np.frombuffer(mapping, dtype).reshape(shape)


def release_pages() -> None:
    """Leaves what the large arrays hold to the system's file cache, until it is next used."""
    with _mappings_lock:
        mappings = list(_mappings)
    for mapping in mappings:
        mapping.madvise(mmap.MADV_DONTNEED)


def slabs(shape: Sequence[int], multiple: int = 1, bytes_a_voxel: int = 4) -> Iterator[Box]:
    """An array of `shape`, some slices at a time: a `multiple` of them, and about 32 MB of work."""
    voxels = SLAB_VOXELS * 4 // bytes_a_voxel
    count = max(voxels // max(math.prod(shape[1:]) * multiple, 1), 1) * multiple
    for start in range(0, shape[0], count):
        yield (slice(start, min(start + count, shape[0])), *(slice(0, size) for size in shape[1:]))
        release_pages()
