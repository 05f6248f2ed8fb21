from contextlib import ExitStack
from itertools import count

import pytest

from hepacs_workers.phantom import write_study
from tests.support.site import SMALL, running_site


@pytest.fixture
def new_site(tmp_path):
    """Starts a site with the given settings."""
    numbers = count()
    with ExitStack() as sites:
        yield lambda **settings: sites.enter_context(
            running_site(tmp_path / f"site{next(numbers)}", **settings)
        )


@pytest.fixture
def site(new_site):
    return new_site()


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """The files of a small arterial phantom, whose headers announce their count."""
    return write_study(tmp_path_factory.mktemp("study"), **SMALL)
