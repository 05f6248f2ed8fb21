"""Extraction with hepacs's own kernels."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numba
import numpy as np
from numpy.typing import NDArray

from hepacs.domain.errors import InputError
from hepacs_workers.radiomics.classes import DEFAULT_NAMES, TEXTURES
from hepacs_workers.radiomics.classes.first_order import first_order_features
from hepacs_workers.radiomics.classes.shape import shape_features
from hepacs_workers.radiomics.filters import FILTERS
from hepacs_workers.radiomics.grey_levels import GreyLevels
from hepacs_workers.radiomics.lattice import Lattice
from hepacs_workers.radiomics.limits import check_grey_levels, check_region
from hepacs_workers.radiomics.patch import Patch
from hepacs_workers.radiomics.resampling import prepared
from hepacs_workers.radiomics.settings import Options, RadiomicsSettings

# Each thread holds about 40 bytes for each voxel of the region's box.
_MAX_VOXELS_IN_FLIGHT = 20_000_000

Wanted = dict[str, list[str]]


def extract(source: Patch, settings: RadiomicsSettings) -> dict[str, float]:
    overall = settings.options()
    outlined = patch = prepared(source, overall)
    check_region(patch, overall)
    if not np.isfinite(patch.voxels[patch.box]).all():
        raise InputError("The image has values near the region that are not finite numbers.")
    if overall.resegmentRange:
        patch = _resegmented(patch, overall.resegmentRange, overall.resegmentMode)
        check_region(patch, overall)
    classes = settings.featureClass or DEFAULT_NAMES
    wanted = {name: features or DEFAULT_NAMES[name] for name, features in classes.items()}
    threads = max(min(numba.config.NUMBA_NUM_THREADS, _MAX_VOXELS_IN_FLIGHT // patch.inside.size), 1)
    with ThreadPoolExecutor(threads) as pool:
        tasks = []
        if "shape" in wanted:
            shaped = patch if overall.resegmentShape else outlined
            tasks.append(pool.submit(_describe_shape, shaped, wanted.pop("shape")))
        lattice_for = cache(partial(Lattice.of, patch.inside))
        for image_type in settings.image_types if wanted else ():
            options = settings.options(image_type)
            lattice = lattice_for(options.force2Ddimension if options.force2D else None)
            tasks += [
                pool.submit(_describe, name, values, patch, lattice, options, wanted)
                for name, values in FILTERS[image_type](patch, options)
            ]
        try:
            return {name: value for task in tasks for name, value in task.result().items()}
        finally:
            pool.shutdown(cancel_futures=True)


def _resegmented(patch: Patch, limits: list[float], mode: str) -> Patch:
    values = patch.values()
    low, high = sorted(limits) if len(limits) == 2 else (limits[0], None)
    base, unit = {"absolute": (0, 1), "relative": (0, values.max()), "sigma": (values.mean(), values.std())}[
        mode
    ]
    kept = values >= base + unit * low
    if high is not None:
        kept &= values <= base + unit * high
    if not kept.any():
        raise InputError("No voxel of the region lies within resegmentRange.")
    region = np.zeros(patch.region.shape, bool)
    region[patch.box][patch.inside] = kept
    return Patch(patch.voxels, region, patch.geometry)


def _describe_shape(patch: Patch, names: list[str]) -> dict[str, float]:
    features = shape_features(patch.inside, patch.geometry.spacing[::-1])
    return {f"original_shape_{name}": float(features[name]) for name in names}


def _describe(
    image: str,
    filtered: Callable[[], NDArray],
    patch: Patch,
    lattice: Lattice,
    options: Options,
    wanted: Wanted,
) -> dict[str, float]:
    values = filtered()
    low, high = values.min(), values.max()
    if not np.isfinite([low, high]).all():
        return {f"{image}_{group}_{name}": np.nan for group, names in wanted.items() for name in names}
    check_grey_levels(float(high) - float(low), options, image, "glcm" in wanted)
    grey = GreyLevels.of(values, low, high, lattice, options)
    described: dict[str, float] = {}
    for group, names in wanted.items():
        if group == "firstorder":
            voxel_volume = float(patch.geometry.spacing.prod())
            features = first_order_features(values, grey.histogram, options.voxelArrayShift, voxel_volume)
        else:
            features = TEXTURES[group](grey)
        described |= {f"{image}_{group}_{name}": float(features.get(name, np.nan)) for name in names}
    return described
