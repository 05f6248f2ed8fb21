"""What is too small to describe, or too large to compute in bounded time and memory."""

import math

import numpy as np

from hepacs.domain.errors import InputError
from hepacs_workers.radiomics.patch import Patch
from hepacs_workers.radiomics.settings import Options

MAX_BOX_VOXELS = 30_000_000
MAX_GREY_LEVELS = 2048
MAX_GLCM_GREY_LEVELS = 1024


def check_size(source: Patch, options: Options) -> None:
    """Refuses a region whose box would be too large once resampled."""
    sizes = np.array(source.inside.shape[::-1], float)
    if options.resampledPixelSpacing and options.interpolator is not None:
        spacing, wanted = source.geometry.spacing, np.array(options.resampledPixelSpacing)
        ratio = spacing / np.where(wanted > 0, wanted, spacing)
        sizes = np.minimum(sizes * ratio + 2 * options.padDistance, source.geometry.shape[::-1] * ratio)
    if math.prod(sizes) > MAX_BOX_VOXELS:
        raise InputError(
            f"The region's box has {math.prod(sizes) / 1e6:.0f} million voxels, over the limit of "
            f"{MAX_BOX_VOXELS // 1_000_000} million. Use a coarser resampledPixelSpacing."
        )


def check_region(patch: Patch, options: Options) -> None:
    dimensions = sum(size > 1 for size in patch.inside.shape)
    if dimensions < options.minimumROIDimensions:
        form = ("a single voxel", "a line of voxels", "a single plane of voxels")[dimensions]
        raise InputError(f"The region is {form}, too small for radiomics.")
    count = np.count_nonzero(patch.inside)
    if count <= (options.minimumROISize or 0):
        raise InputError(f"The region has {count} voxels, and minimumROISize is {options.minimumROISize}.")


def check_grey_levels(value_range: float, options: Options, image_type: str, with_glcm: bool) -> None:
    levels = options.binCount or value_range // options.binWidth + 2
    limit = MAX_GLCM_GREY_LEVELS if with_glcm else MAX_GREY_LEVELS
    if levels > limit:
        raise InputError(
            f"The {image_type} image would have {levels:.0f} grey levels, over the limit of {limit}. "
            "Aim for 30 to 130: normalise, or change binWidth or binCount."
        )
