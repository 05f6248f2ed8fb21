import numpy as np
import pytest

from hepacs_export.tabular.recipes.resection.overlap import overlap

PROBABILITY = np.linspace(0.2, 0.8, 301)
COIN = np.random.default_rng(0).random(301) < 0.5


def test_the_ends_where_one_operation_was_never_done_are_found_though_the_probabilities_level_off():
    anatomical = (PROBABILITY > 0.7) | ((PROBABILITY > 0.4) & COIN)
    assert overlap(anatomical, PROBABILITY) == pytest.approx((0.4, 0.7), abs=0.015)


def test_where_surgeons_chose_at_random_nobody_is_withheld():
    assert overlap(COIN, PROBABILITY) == (0.05, 0.95)
    assert overlap(np.sort(COIN), np.full(301, 0.5)) == (0.05, 0.95)
