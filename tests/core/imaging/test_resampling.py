import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from hepacs.imaging.resampling import resample
from hepacs.imaging.volume import Geometry


@given(
    steps=st.tuples(*[st.sampled_from([-1.3, -0.5, 0.37, 1.0, 2.1])] * 3),
    offsets=st.tuples(*[st.sampled_from([-2.03, 0.0, 0.31, 6.17])] * 3),
    shear=st.sampled_from([0, 0.113]),
)
def test_parallel_and_slanted_grids_are_both_interpolated_linearly(steps, offsets, shear):
    values = np.random.default_rng(0).random((5, 8, 7), np.float32)
    affine = np.diag([*steps, 1.0])
    affine[:3, 3], affine[1, 2] = offsets, shear
    target = Geometry((6, 9, 11), affine)
    at = (affine[:3, :3] @ np.indices(target.shape)[::-1].reshape(3, -1) + affine[:3, 3:])[::-1]
    inside = ((at >= -0.5) & (at < np.array(values.shape)[:, None] - 0.5)).all(axis=0)
    expected = ndimage.map_coordinates(values, at, order=1, mode="nearest") * inside
    resampled = resample(values, Geometry(values.shape, np.eye(4)), target)
    np.testing.assert_allclose(resampled.ravel(), expected, atol=1e-5)
