"""Extraction with PyRadiomics itself, where it is installed."""

import importlib.util
import logging

import numpy as np

from hepacs.domain.errors import InputError
from hepacs_workers.radiomics.limits import check_grey_levels
from hepacs_workers.radiomics.normalisation import mean_and_deviation, scaled
from hepacs_workers.radiomics.patch import Patch
from hepacs_workers.radiomics.settings import RadiomicsSettings

INSTALL = "pip install setuptools wheel versioneer && pip install --no-build-isolation pyradiomics==3.0.1"


def extract(source: Patch, settings: RadiomicsSettings, gaps: list[str]) -> dict[str, float]:
    """`gaps` say why hepacs's own kernels will not do, if that is the reason for coming here."""
    if importlib.util.find_spec("radiomics") is None:
        why = (
            f"hepacs's own kernels do not know the {', '.join(gaps)}. If that is meant, it"
            if gaps
            else "This"
        )
        raise InputError(f"{why} needs PyRadiomics, which is not installed. On Python 3.11, run: {INSTALL}")
    from pykwalify.errors import PyKwalifyException
    from radiomics.featureextractor import RadiomicsFeatureExtractor

    _check_grey_levels(source, settings)
    for chatty in ("radiomics", "pykwalify"):
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
    parameters = {name: section for name, section in settings.model_dump().items() if section}
    parameters["setting"] = settings.setting | {"additionalInfo": False, "label": 1}
    # Both images share one grid, and PyRadiomics would set this tolerance for the whole process.
    parameters["setting"].pop("geometryTolerance", None)
    image, mask = map(source.geometry.image, (source.voxels, source.region.view(np.uint8)))
    try:
        with np.errstate(all="ignore"):
            features = RadiomicsFeatureExtractor(parameters).execute(image, mask)
    except (PyKwalifyException, AssertionError, IndexError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"PyRadiomics refuses: {getattr(error, 'msg', error)}") from error
    return {name: float(np.real(value)) for name, value in features.items()}


def _check_grey_levels(source: Patch, settings: RadiomicsSettings) -> None:
    """Judged on the unfiltered image, as the filtered ones exist only inside PyRadiomics."""
    values, overall = source.values(), settings.options()
    ends = np.array([values.min(), values.max()], np.float64)
    if overall.normalize:
        mean, deviation = mean_and_deviation(source.voxels)
        ends = scaled((ends - mean) / deviation, overall)
    with_glcm = not settings.featureClass or "glcm" in settings.featureClass
    for image_type in settings.image_types:
        check_grey_levels(ends[1] - ends[0], settings.options(image_type), image_type.lower(), with_glcm)
