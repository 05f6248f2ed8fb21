"""PyRadiomics as the oracle, called as its users call it."""

import logging
import warnings

import numpy as np
import pytest
from scipy import ndimage

from hepacs.imaging.volume import Geometry

# A value that is zero in exact arithmetic has no relative error to speak of.
ROUNDING_NOISE = 1e-9


def oracle(image, mask, parameters):
    """`image` and `mask` are SimpleITK images or the names of files."""
    extractor = pytest.importorskip("radiomics.featureextractor").RadiomicsFeatureExtractor
    logging.getLogger("radiomics").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        features = extractor({name: part for name, part in parameters.items() if part}).execute(image, mask)
    return {name: float(value) for name, value in features.items() if not name.startswith("diagnostics")}


def assert_same(values, expected):
    assert values.keys() == expected.keys()
    found = np.array([values[name] for name in expected], float)
    close = np.isclose(found, list(expected.values()), rtol=1e-6, atol=ROUNDING_NOISE, equal_nan=True)
    wrong = {name: (values[name], expected[name]) for name in np.array(list(expected))[~close]}
    assert not wrong, wrong


def grid(shape, spacing=(0.78, 0.83, 2.5), axes=None, origin=(-171.3, -88.9, 41.7)):
    affine = np.eye(4)
    affine[:3, :3] = (np.eye(3) if axes is None else axes) * spacing
    affine[:3, 3] = origin
    return Geometry(shape, affine)


def textured(rng, shape, mean=60, deviation=90):
    field = ndimage.gaussian_filter(rng.normal(size=shape), 0.8)
    return np.rint(mean + deviation * field / field.std()).astype(np.float32)


def blob(rng, shape, margin=3):
    """A ragged region with holes and islands."""
    inner = [size - 2 * margin for size in shape]
    field = ndimage.gaussian_filter(rng.normal(size=inner), rng.uniform(0.3, 2))
    return np.pad(field > np.quantile(field, rng.uniform(0.2, 0.8)), margin)
