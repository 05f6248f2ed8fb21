import pytest
from hypothesis import given
from hypothesis import strategies as st

from hepacs.report import rounding

probabilities = st.floats(0, 1)


@pytest.mark.parametrize(
    ("probability", "shown"),
    [(0.713, "about 70%"), (0.726, "about 75%"), (0, "under 5%"), (0.03, "about 5%"), (0.999, "over 95%")],
)
def test_probabilities_come_in_steps_and_are_never_certain(probability, shown):
    assert rounding.percent(probability) == shown


@given(st.lists(probabilities, min_size=3, max_size=3).map(sorted))
def test_rounding_keeps_order_and_never_narrows_an_interval(figures):
    lower, middle, upper = figures
    low, high = rounding.rounded_interval(lower, upper)
    assert 0 <= low <= 100 * lower + 1e-5
    assert 100 * upper - 1e-5 <= high <= 100
    assert low <= rounding.rounded_percent(middle) <= high
    assert (
        rounding.rounded_percent(lower) <= rounding.rounded_percent(middle) <= rounding.rounded_percent(upper)
    )


def test_an_end_on_a_step_stays_there():
    assert rounding.interval(0.35, 0.55) == "35 to 55%"


@pytest.mark.parametrize(
    ("value", "shown"),
    [(0, "0"), (100, "100"), (123456.7, "123457"), (-2.6431, "-2.64"), (0.00012, "0.00012")],
)
def test_numbers(value, shown):
    assert rounding.number(value) == shown
