"""What a person needs to tell a study's series apart: their numbers, and a picture of each."""

import io
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from hepacs.domain.errors import InputError
from hepacs.imaging.dicom.elements import string
from hepacs.imaging.dicom.instances import read_instances
from hepacs.imaging.dicom.pixels import load_frames
from hepacs.imaging.dicom.stacks import find_stacks

_SIDE = 256
_CT_RANGE = (-100, 300)  # the aorta and the portal vein then show their enhancement


@lru_cache(maxsize=1024)
def series_number(file: Path) -> str:
    instances, _ = read_instances([file])
    return string(instances[0].header, "SeriesNumber") if instances else ""


def middle_slice(files: list[Path], part: str) -> bytes:
    """A small JPEG of one series, or of one phase in it. Raises InputError if its images cannot be read."""
    stacks = find_stacks(read_instances(files)[0])
    if not (stack := next((each for each in stacks if each.part == part or not part), None)):
        raise InputError("This series has no images, or they were cleared.")
    values = load_frames([stack.middle])[0]
    low, high = _CT_RANGE if stack.modality == "CT" else np.percentile(values, [1, 99.7])
    grey = ((values - low) / max(high - low, 1e-6)).clip(0, 1) * 255
    picture = Image.fromarray(grey.astype(np.uint8))
    picture.thumbnail((_SIDE, _SIDE))
    picture.save(content := io.BytesIO(), "JPEG", quality=85)
    return content.getvalue()
