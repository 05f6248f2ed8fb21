import pytest

from hepacs.domain.result import Features
from tests.support.reports import phantom_case, small_case
from tests.support.results import EVERYTHING


@pytest.fixture(scope="session")
def phantom(tmp_path_factory):
    """The generated study with a tumour, a satellite and a doubtful lesion."""
    return phantom_case(tmp_path_factory.mktemp("phantom"), doubtful=[3], satellites=2)


@pytest.fixture(scope="session")
def first_day(phantom, tmp_path_factory):
    return phantom.write(tmp_path_factory.mktemp("first_day"))


@pytest.fixture(scope="session")
def everything(phantom, tmp_path_factory):
    """Reports of a result in which every field is filled."""
    values = {"original_shape_Sphericity": 0.8731, "original_shape_Flatness": None}
    radiomics = Features(values=values, settings={}, engine="hepacs")
    return phantom.saying(EVERYTHING, radiomics=radiomics, version=3).write(
        tmp_path_factory.mktemp("everything")
    )


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    return small_case(tmp_path_factory.mktemp("small") / "images")
