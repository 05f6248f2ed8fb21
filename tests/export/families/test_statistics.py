import numpy as np
import pytest
from scipy import stats

from hepacs_export.evaluation.agreement import intraclass_correlation
from hepacs_export.evaluation.calibration import hosmer_lemeshow
from hepacs_export.evaluation.discrimination import youden_threshold
from hepacs_export.evaluation.survival import FollowUp, Labels, log_rank_test


def test_the_log_rank_test_is_scipys():
    random = np.random.default_rng(0)
    group, event = random.random((2, 80)) < [[0.4], [0.7]]
    months = random.integers(1, 20, 80) + 3.0 * group
    sides = (stats.CensoredData.right_censored(months[side], ~event[side]) for side in (group, ~group))
    assert log_rank_test(FollowUp(months, event), group) == pytest.approx(stats.logrank(*sides).pvalue)


def test_the_icc_is_that_of_the_two_way_analysis_of_variance():
    ratings = np.array([[9, 2], [6, 1], [8, 4], [7, 1], [10, 5], [6, 2]], dtype=float)
    rows, raters = 2 * ratings.mean(axis=1).var(ddof=1), 6 * ratings.mean(axis=0).var(ddof=1)
    error = (12 * ratings.var() - 5 * rows - raters) / 5
    assert intraclass_correlation(*ratings.T) == pytest.approx(
        (rows - error) / (rows + error + 2 * (raters - error) / 6)
    )
    assert intraclass_correlation(ratings[:, 0], ratings[:, 0]) == 1


def test_hosmer_lemeshow_keeps_its_level_and_finds_a_shift():
    random = np.random.default_rng(0)
    probability = random.uniform(0.1, 0.7, 400)
    trials = [Labels.certain(random.random(400) < probability) for _ in range(300)]
    assert 0.02 < np.mean([hosmer_lemeshow(labels, probability) < 0.05 for labels in trials]) < 0.09
    assert hosmer_lemeshow(trials[0], probability + 0.2) < 0.001


def test_youdens_threshold():
    assert youden_threshold(Labels.certain([0, 1, 0, 0, 1, 1]), np.arange(6.0)) == 4
