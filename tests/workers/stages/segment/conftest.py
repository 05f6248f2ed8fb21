import pytest

from hepacs.models.registry import Registry
from hepacs_workers.stages.segment import Segmenter
from tests.support.segmenters import thresholding_segmenter


@pytest.fixture(scope="session")
def bundle():
    return Registry().find("segmenter")


@pytest.fixture(scope="session")
def segmenter(bundle):
    return Segmenter(bundle, "cpu")


@pytest.fixture(scope="session")
def exact_segmenter(bundle):
    return thresholding_segmenter(bundle)
