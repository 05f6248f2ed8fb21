"""Sizes past which input is refused, before any memory is spent on it."""

from hepacs.domain.errors import InputError

MAX_FRAMES = 20_000
"""In one multi-frame object."""
MAX_VOXELS = 400_000_000
"""In one volume: 1,500 slices of 512 × 512."""
MAX_CANDIDATES = 60
"""Volumes of one study that are measured in the search for the arterial phase."""
MAX_INFLATED_BYTES = 2**30
"""Of one deflated object, which can be read only as a whole."""
HEADER_BYTES = 2**25
"""Read at once for a header. A longer value, such as a document or raw data, stays on the disk."""


def check_voxels(count: int) -> None:
    if count > MAX_VOXELS:
        raise InputError(f"the volume has {count:,} voxels, over the limit of {MAX_VOXELS:,}")
