import numpy as np
import pytest

from hepacs.imaging.volume import Geometry, Volume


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
