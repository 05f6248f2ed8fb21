import numpy as np
import pytest
from scipy.special import expit

from hepacs_export.evaluation.survival import Labels
from hepacs_export.tabular.recalibration import Recalibration


def test_intervals_widen_by_the_spread_between_cohorts():
    random = np.random.default_rng(0)
    score, centre = random.normal(size=3000), np.arange(3000) % 6

    def calibration(shifts):
        yes = random.random(3000) < expit(0.5 * score - 1 + shifts[centre])
        return Recalibration(expit(score), Labels.certain(yes), centre.astype(str)).pooled()

    alike, apart = calibration(np.zeros(6)), calibration(np.linspace(-0.8, 0.8, 6))
    assert (apart.intercept, apart.slope) == pytest.approx((-1, 0.5), abs=0.12)
    (_, near_low, near_high), (_, low, high) = (each.apply(np.array([0.5]))[0] for each in (alike, apart))
    assert low < expit(-1.8) < near_low < expit(-1) < near_high < expit(-0.2) < high


def test_votes_that_point_the_wrong_way_give_everybody_the_common_rate():
    votes = np.linspace(0.1, 0.9, 200)
    line = Recalibration(votes, Labels.certain(votes < 0.3), np.full(200, "")).pooled()
    assert line.apply(votes)[:, 0] == pytest.approx(0.25, abs=0.01)


def test_a_persons_repeated_rows_do_not_narrow_an_interval():
    votes, people = np.linspace(0.1, 0.9, 60), np.arange(60)
    labels = Labels.certain(np.random.default_rng(0).random(60) < votes, people)
    once, often = (
        Recalibration(votes[rows], labels[rows], np.full(len(rows), "")).pooled()
        for rows in (people, people.repeat(5))
    )
    assert often.apply(votes) == pytest.approx(once.apply(votes))
