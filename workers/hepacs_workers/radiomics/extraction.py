"""The way in: checks the input, picks the engine and records what was done."""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hepacs.domain.errors import InputError
from hepacs.domain.result import Features
from hepacs.imaging.volume import Geometry, Volume
from hepacs_workers.radiomics import own_engine, pyradiomics_engine
from hepacs_workers.radiomics.coverage import not_covered
from hepacs_workers.radiomics.limits import check_size
from hepacs_workers.radiomics.patch import Patch
from hepacs_workers.radiomics.settings import RadiomicsSettings, default_settings
from hepacs_workers.radiomics.shear import without_shear

Engine = Literal["hepacs", "pyradiomics"]


def extract_features(
    volume: Volume,
    region: NDArray[np.bool_],
    settings: RadiomicsSettings | None = None,
    engine: Engine = "hepacs",
) -> Features:
    """The features of `region`, by default the 980 for the volume's modality.

    Settings that hepacs's kernels do not cover go to PyRadiomics, whatever `engine` says. A region that is
    too small or too large to describe raises InputError.
    """
    settings = settings or default_settings(volume.modality)
    return extract_from_array(volume.voxels, volume.geometry, region, settings, engine)


def extract_from_array(
    voxels: NDArray[np.generic],
    geometry: Geometry,
    region: NDArray[np.bool_],
    settings: RadiomicsSettings,
    engine: Engine = "hepacs",
) -> Features:
    """As `extract_features`, for voxels of any type: PyRadiomics's values depend on it."""
    if not region.shape == voxels.shape == geometry.shape:
        raise InputError(f"The mask's shape {region.shape} is not the image's, {voxels.shape}.")
    options, gaps = settings.options(), not_covered(settings)
    source = Patch(voxels, region.astype(bool, copy=False), geometry)
    check_size(source, options)
    values = source.values()
    if not np.isfinite(values).all():
        raise InputError("The image has values in the region that are not finite numbers.")
    source = without_shear(source, whole_image=options.normalize)
    if engine == "pyradiomics" or gaps:
        engine, features = "pyradiomics", pyradiomics_engine.extract(source, settings, gaps)
    else:
        features = own_engine.extract(source, settings)
    return Features(
        values={name: value if math.isfinite(value) else None for name, value in features.items()},
        settings=settings.model_dump(),
        engine=engine,
        degenerate=_degenerate(features, constant=bool(values.min() == values.max())),
    )


def _degenerate(features: dict[str, float], constant: bool) -> list[str]:
    """The image types with one grey level; all of them if the only texture is the filters' own ringing."""
    flat = []
    for name, value in features.items():
        image_type, feature_class, feature = name.split("_")
        one_level = (feature, value) in {("Uniformity", 1), ("GrayLevelVariance", 0), ("JointEnergy", 1)}
        if one_level or (constant and not feature_class.startswith("shape")):
            flat.append(image_type)
    return list(dict.fromkeys(flat))


def warm_up() -> None:
    """Compiles the kernels, or loads them from Numba's cache, so that the first patient does not wait."""
    voxels = np.random.default_rng(0).normal(100, 20, (12, 12, 12)).astype(np.float32)
    geometry = Geometry((12, 12, 12), np.diag([0.9, 0.9, 1.1, 1]))
    region = np.pad(np.ones((4, 4, 4), bool), 4)
    extract_features(Volume(voxels, geometry, "CT"), region)
    extract_features(Volume(voxels, geometry, "MR"), region)
