import pytest

from hepacs.models.registry import Registry
from hepacs_workers.stages.segment import Segmenter
from tests.support.segmenters import thresholding_network


@pytest.fixture(scope="session")
def bundle():
    return Registry().find("segmenter")


@pytest.fixture(scope="session")
def segmenter(bundle):
    return Segmenter(bundle, "cpu")


@pytest.fixture(scope="session")
def exact_segmenter(bundle):
    """The real pipeline around a network that is always right about a scene."""
    segmenter = Segmenter(bundle, "cpu")
    segmenter.engine = thresholding_network
    return segmenter
