"""Each measure against an independent implementation, a definition by brute force, or a known truth."""

import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn import metrics

from hepacs_export.evaluation.agreement import intraclass_correlation
from hepacs_export.evaluation.bootstrap import bootstrap, bootstrap_mean
from hepacs_export.evaluation.calibration import (
    brier_score,
    calibration_curve,
    calibration_line,
    hosmer_lemeshow,
    net_benefit,
    observed_rate,
)
from hepacs_export.evaluation.cox import fit_cox, univariate_p_values
from hepacs_export.evaluation.discrimination import auc, concordance, delong_test, roc_curve, youden_threshold
from hepacs_export.evaluation.survival import (
    FollowUp,
    Labels,
    event_by,
    log_rank_test,
    median_follow_up,
    survival_at,
)


def cohort(count=300, seed=0):
    """A risk, the true times, and what censoring leaves of them, in whole months so that there are ties."""
    random = np.random.default_rng(seed)
    risk = random.normal(size=count).round(1)
    true, lost = np.ceil(random.exponential(30, count) / np.exp(risk)), np.ceil(random.exponential(40, count))
    return risk, true, FollowUp(np.minimum(true, lost), true <= lost)


def test_bootstrap_agrees_with_the_normal_interval_and_keeps_strata():
    values = np.random.default_rng(0).normal(5, 2, 400)
    interval, reach = bootstrap_mean(values), 1.96 * values.std() / 20
    assert (interval.lower, interval.upper) == pytest.approx(
        (values.mean() - reach, values.mean() + reach), abs=0.025
    )
    rare = np.arange(50) < 2
    assert f"{bootstrap(lambda rows: rare[rows].sum(), 50, rare, 20):.0f}" == "2 (2 to 2)"


def test_kaplan_meier_by_hand():
    follow_up = FollowUp.of([(1, True), (2, False), (3, True), (4, False), (5, True), None])
    survival, greenwood = 4 / 5 * 2 / 3, 1 / (5 * 4) + 1 / (3 * 2)
    stretch = np.exp(1.96 * np.sqrt(greenwood) / -np.log(survival))
    expected = [survival, survival**stretch, survival ** (1 / stretch)]
    assert list(vars(survival_at(follow_up, 3)).values()) == pytest.approx(expected, abs=1e-4)
    assert [f"{survival_at(follow_up, months):.0f}" for months in (0.5, 5)] == ["1 (1 to 1)", "0 (0 to 0)"]


@pytest.mark.parametrize("months", [12, 24.5, 36])
def test_censoring_weights_give_the_kaplan_meier_rate(months):
    follow_up = cohort()[2]
    labels, truth = event_by(follow_up, months), 1 - survival_at(follow_up, months).value
    assert observed_rate(labels).value == pytest.approx(truth)
    assert labels.yes[labels.known].mean() > truth + 0.01


def test_the_auc_under_censoring_is_that_of_the_true_times():
    risk, true, follow_up = cohort(30_000)
    assert auc(event_by(follow_up, 36), risk).value == pytest.approx(
        metrics.roc_auc_score(true <= 36, risk), abs=0.006
    )


def test_weighted_auc_roc_and_brier_agree_with_scikit_learn():
    risk, _, follow_up = cohort()
    labels, probability = event_by(follow_up, 24), 1 / (1 + np.exp(-risk))
    expected = metrics.roc_auc_score(labels.yes, risk, sample_weight=labels.weight)
    assert auc(labels, risk).value == pytest.approx(expected)
    assert metrics.auc(*roc_curve(labels, risk)) == pytest.approx(expected)
    theirs = metrics.brier_score_loss(labels.yes, probability, sample_weight=labels.weight)
    assert brier_score(labels, probability) == pytest.approx(theirs)


def test_delong_agrees_with_its_definition():
    risk, true, _ = cohort(80)
    yes, other = true < 20, risk + np.random.default_rng(1).normal(size=80)
    wins = np.sign(risk[yes, None] - risk[~yes]) / 2 - np.sign(other[yes, None] - other[~yes]) / 2
    error = np.sqrt(wins.mean(1).var(ddof=1) / yes.sum() + wins.mean(0).var(ddof=1) / (~yes).sum())
    test = delong_test(Labels.certain(yes), risk, other)
    assert (test.difference.value, test.difference.upper) == pytest.approx(
        (wins.mean(), wins.mean() + 1.96 * error)
    )
    assert test.p_value == pytest.approx(2 * stats.norm.sf(abs(wins.mean()) / error))
    assert delong_test(Labels.certain(yes), risk, risk).p_value == 1


def test_concordance_counts_only_pairs_whose_order_is_known():
    follow_up = FollowUp(np.array([1.0, 2, 2, 3, np.nan]), np.array([True, True, False, False, False]))
    # Five pairs: the first patient with three others (one wrong), the second with two (one tied).
    assert concordance(follow_up, np.array([3.0, 4, 2, 1, 9])) == pytest.approx(4 / 5)
    assert concordance(follow_up, np.array([5.0, 2, 2, 1, 9])) == pytest.approx(4.5 / 5)


def test_concordance_agrees_with_counting_every_pair():
    risk, _, follow_up = cohort()
    months, event = follow_up.months, follow_up.event
    comparable = (months > months[event, None]) | ((months == months[event, None]) & ~event)
    right = (1 + np.sign(risk[event, None] - risk)) / 2
    assert concordance(follow_up, risk) == pytest.approx(right[comparable].mean())


def test_cox_maximises_the_stratified_partial_likelihood():
    risk, _, follow_up = cohort(120)
    columns, strata = np.c_[risk, np.random.default_rng(2).normal(size=120)], np.arange(120) % 2
    at_risk = (follow_up.months >= follow_up.months[:, None]) & (strata == strata[:, None])

    def loss(beta):
        return (np.log(at_risk @ np.exp(columns @ beta)) - columns @ beta)[follow_up.event].sum()

    best, fit = optimize.minimize(loss, [0, 0]).x, fit_cox(columns, follow_up, strata)
    assert fit.coefficients == pytest.approx(best, abs=1e-3)
    curvature = optimize.approx_fprime(best, lambda beta: optimize.approx_fprime(beta, loss, 1e-4), 1e-4)
    assert fit.errors == pytest.approx(np.sqrt(np.diag(np.linalg.inv(curvature))), rel=0.01)
    assert fit.hazard_ratio(0).lower < np.e < fit.hazard_ratio(0).upper


def test_the_score_test_of_a_yes_or_no_is_the_log_rank_test():
    random = np.random.default_rng(3)
    group, follow_up = np.arange(100) < 40, FollowUp(random.exponential(size=100), random.random(100) < 0.7)
    assert univariate_p_values(group[:, None] * 1.0, follow_up)[0] == pytest.approx(
        log_rank_test(follow_up, group)
    )


def test_calibration_tells_true_probabilities_from_inflated_ones():
    random = np.random.default_rng(0)
    probability = random.uniform(0, 0.6, 5000)
    labels = Labels.certain(random.random(5000) < probability)
    assert all(abs(g.predicted - g.observed.value) < 0.04 for g in calibration_curve(labels, probability))
    assert all(g.predicted > g.observed.upper for g in calibration_curve(labels, probability + 0.2))
    wilson = stats.binomtest(3, 20).proportion_ci(method="wilson")
    rate = observed_rate(Labels.certain(np.arange(20) < 3))
    assert (rate.lower, rate.upper) == pytest.approx(tuple(wilson), abs=1e-4)


def test_net_benefit_by_hand():
    labels, probability = Labels.certain([1, 1, 0, 0, 0]), np.array([0.9, 0.3, 0.6, 0.25, 0.1])
    assert net_benefit(labels, probability, np.array([0.2, 0.5])) == pytest.approx([2 / 5 - 2 / 5 / 4, 0])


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


def test_the_calibration_line_finds_a_shift_and_probabilities_that_are_too_extreme():
    random = np.random.default_rng(0)
    log_odds = random.normal(size=4000)
    labels = Labels.certain(random.random(4000) < special.expit(log_odds))
    intercept, slope = calibration_line(labels, special.expit(log_odds - 0.5))
    assert intercept.lower < 0.5 < intercept.upper < 0.7 and slope.lower < 1 < slope.upper
    assert calibration_line(labels, special.expit(2 * log_odds))[1].value == pytest.approx(0.5, abs=0.05)


def test_median_follow_up_is_not_shortened_by_the_events():
    assert median_follow_up(cohort(20_000)[2]) == pytest.approx(40 * np.log(2), abs=1.5)
    assert median_follow_up(FollowUp.of([(5, True)])) is None
