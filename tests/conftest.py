import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from benchmarks.real import unpack
from hepacs.imaging.volume import Geometry, Volume
from tests.support.servers import postgres

pytest_plugins = ["tests.support.skips"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public imaging and clinical data, which is not part of the project."""
    folder = os.environ.get("HEPACS_TEST_DATA")
    if not folder:
        pytest.skip("HEPACS_TEST_DATA does not name the folder of public data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def real_series(real_data, tmp_path_factory):
    """Gives a read-only folder with one real series, by a short name."""
    return partial(unpack, root=tmp_path_factory.mktemp("real"))


@pytest.fixture(scope="session")
def postgres_server():
    with postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    """Runs a test on both databases. Pass it to Settings."""
    return request.getfixturevalue("postgres_server").new_database() if request.param != "sqlite" else None


@pytest.fixture(scope="session")
def small():
    """Makes a tiny volume of smooth, distinct values, with oblong pixels and a matrix that is not square."""

    def make(level=0, modality="CT", slices=6, affine=None):
        z, y, x = np.indices((slices, 32, 40))
        if affine is None:
            affine = np.array([[0.8, 0, 0, -20], [0, 1.1, 0, 30], [0, 0, 5, -100], [0, 0, 0, 1]])
        voxels = (level + 11 * z + 2 * y + x).astype(np.float32)
        return Volume(voxels, Geometry(voxels.shape, affine), modality)

    return make
