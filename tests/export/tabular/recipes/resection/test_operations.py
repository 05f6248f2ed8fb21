import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from hepacs_export.cohorts.public import RESECTION_COHORTS, read_public_cohorts
from hepacs_export.evaluation.report import Report
from hepacs_export.tabular.dataset import Dataset
from hepacs_export.tabular.recipes.resection.cohort_report import compare_operations
from hepacs_export.tabular.recipes.resection.operations import Effect, overlap
from tests.support.simulation import simulated_cohort, trial

PROBABILITY = np.linspace(0.2, 0.8, 301)
COIN = np.random.default_rng(0).random(301) < 0.5


def test_the_ends_where_one_operation_was_never_done_are_found_though_the_probabilities_level_off():
    anatomical = (PROBABILITY > 0.7) | ((PROBABILITY > 0.4) & COIN)
    assert overlap(anatomical, PROBABILITY) == pytest.approx((0.4, 0.7), abs=0.015)


def test_one_stray_patient_at_the_end_of_the_ranking_does_not_hide_that_an_operation_is_rare_there():
    anatomical = np.random.default_rng(1).random(301) < expit(15 * (PROBABILITY - 0.5))
    anatomical[:40] = np.isin(np.arange(40), [0, 12, 30])
    assert overlap(anatomical, PROBABILITY)[0] > 0.22


def test_where_surgeons_chose_at_random_nobody_is_withheld():
    assert overlap(COIN, PROBABILITY) == (0.05, 0.95)
    assert overlap(np.sort(COIN), np.full(301, 0.5)) == (0.05, 0.95)


def test_with_no_effect_the_operations_share_their_estimates_and_the_intervals_hold_the_truth():
    trials = [trial(150, 1, seed) for seed in range(3)]
    assert [(each["apart"], each["equal"]) for each in trials] == [(0, 1)] * 3
    assert 0.88 < np.mean([each["covered"] for each in trials]) < 0.99


def test_a_real_effect_is_found_though_the_sicker_patients_had_the_better_operation():
    found = trial(400, 0.5, 0)
    assert found["AR better"] == 1 and found["gap"] == pytest.approx(found["true gap"], abs=0.08)
    assert found["covered"] > 0.85


@pytest.mark.parametrize(("log_ratio", "shown"), [(0.38, 0), (-0.38, 0), (-0.492, -0.246), (0.6, 0.6)])
def test_an_effect_shows_only_beyond_chance_and_its_interval_reaches_the_rest(log_ratio, shown):
    effect = Effect(log_ratio, 0.2)
    assert effect.shown == pytest.approx(shown) and effect.variance == pytest.approx(
        0.04 + (log_ratio - shown) ** 2
    )


def compared(data):
    """The cells of the report's tables, by the first of each row."""
    compare_operations(report := Report(""), data)
    rows = [row for block in report.blocks for row in block.get("rows", [])]
    return {row[0]: [[float(n) for n in re.findall(r"-?\d+\.\d+", cell)] for cell in row[1:]] for row in rows}


def test_the_report_shows_the_crude_ratio_that_size_makes_and_the_adjusted_one_without_it():
    found = compared(simulated_cohort(800, 1, np.random.default_rng(0))[0])
    (crude,), (weighted,) = found["Tumour size"]
    assert crude > 0.8 and abs(weighted) < 0.1
    for endpoint in ("OS", "RFS"):
        (_, crude_lower, _), (_, lower, upper) = found[endpoint]
        assert lower < 1 < min(upper, crude_lower)


def test_on_real_patients_whose_operation_follows_the_size_alone_the_adjusted_ratio_holds_1(real_data):
    patients = read_public_cohorts(real_data / "clinical", RESECTION_COHORTS[-1:]).patients
    data = Dataset.of(patients, ["tumour_size", "tumour_count", "afp", "age"])
    anatomical = np.random.default_rng(0).random(len(data)) < expit(2 * data.columns[:, 0])
    (_, crude_lower, _), (_, lower, upper) = compared(
        replace(data, operation=np.where(anatomical, "AR", "NAR"))
    )["OS"]
    assert lower < 1 < min(upper, crude_lower)
