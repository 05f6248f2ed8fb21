import numpy as np
import pytest

from hepacs_workers.stages.predict.scaling import Scaling

VALUES = np.exp(np.random.default_rng(0).normal(4, 2, (200, 1)))


def scaled(scaling, low, high):
    return scaling.apply(np.array([[low]], float), np.array([[high]], float)).item()


def test_training_values_become_z_scores_and_the_manifest_gives_the_same():
    scaling = Scaling.fit(["afp"], VALUES, VALUES)
    columns = scaling.apply(VALUES, VALUES)
    assert (columns.mean(), columns.std()) == pytest.approx((0, 1), abs=1e-5)
    assert np.array_equal(Scaling.from_columns({"afp": scaling.column(0)}).apply(VALUES, VALUES), columns)


def test_a_band_stands_for_the_training_values_within_it():
    scaling = Scaling.fit(["afp"], VALUES, VALUES)
    within = scaling.apply(VALUES, VALUES)[VALUES > 100].mean()
    assert scaled(scaling, 100, 1e7) == pytest.approx(within, abs=0.1)
    assert scaled(scaling, -np.inf, np.inf) == pytest.approx(0, abs=0.05)


def test_nothing_is_extrapolated():
    scaling, top = Scaling.fit(["afp"], VALUES, VALUES), VALUES.max()
    assert scaled(scaling, 2 * top, 2 * top) == scaled(scaling, 2 * top, 1e9) == scaled(scaling, top, top)
    assert scaling.far_outside(*[np.array([[top * 1.1], [top * 100]])] * 2).ravel().tolist() == [False, True]


def test_constant_and_empty_columns_are_zeros():
    low = np.array([[5.0, -np.inf, 0]] * 4)
    high = np.abs(low)
    assert not Scaling.fit(["a", "b", "c"], low, high).apply(low, high).any()
