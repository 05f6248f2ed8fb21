import numpy as np
import pytest

from hepacs.imaging.nifti import read_nifti
from hepacs.imaging.orientation import swapped_directions
from hepacs.imaging.volume import Geometry, Mask
from tests.support.encodings import LABELS


@pytest.mark.parametrize(
    ("signs", "swapped"),
    [
        ((1, 1, 1), None),
        ((-1, 1, 1), "left and right"),
        ((-1, -1, 1), "left and right"),
        ((1, -1, 1), "front and back"),
        ((1, 1, -1), "head and feet"),
    ],
)
def test_real_livers_show_a_swapped_axis(real_data, signs, swapped):
    for path in sorted((real_data / "imaging/volumes/ct/labelsTr").glob("*.nii.gz"))[::6]:
        labels, geometry = read_nifti(path)
        mirrored = Geometry(geometry.shape, np.diag([*signs, 1]) @ geometry.affine)
        assert swapped_directions(Mask(labels, mirrored)) == swapped


def test_a_symmetric_or_empty_mask_says_nothing(small):
    for labels in (LABELS, 0 * LABELS):
        assert swapped_directions(Mask(labels, small().geometry)) is None
