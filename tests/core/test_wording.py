import pytest
from hypothesis import given
from hypothesis import strategies as st

from hepacs import codes, narrative, rounding, wording
from hepacs.result import DISCLAIMER, Diameter, Finding, Lesion, Prediction, Result, Withheld
from tests.support.results import EVERYTHING, FIRST_DAY, estimate

probabilities = st.floats(0, 1)
LINE = Diameter(slice_index=0, start=(0, 0), end=(1, 1))
DOUBTFUL = Lesion(number=1, volume_ml=0.04, long_axis_mm=4.4, long_axis=LINE, doubtful=True)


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


def test_the_report_opens_with_the_condition_until_hcc_is_recorded():
    assert narrative.as_text(FIRST_DAY).startswith(
        "If this lesion is HCC: provisional anatomical resection (AR)\n"
    )
    assert narrative.headline(Prediction(survival=FIRST_DAY.survival)).startswith("If this lesion is HCC")
    assert "If this lesion" not in narrative.as_text(EVERYTHING)


@pytest.mark.parametrize(
    ("lesions", "headline"), [([], "No lesion found"), ([DOUBTFUL], "Only doubtful lesions found")]
)
def test_finding_nothing_is_not_called_no_tumour(lesions, headline):
    text = narrative.as_text(
        Result(status="done", liver_volume_ml=1480.2, mask_source="model", lesions=lesions)
    )
    assert text.startswith(f"{headline}\n{wording.NO_LESION_CAVEAT}")
    assert "1480 mL" in text
    assert "no tumour" not in text.lower()


def test_a_result_that_needs_review_does_not_open_with_advice():
    result = Result(
        **dict(FIRST_DAY), status="needs_review", reason="the mask is implausible", patient_id="P77"
    )
    text = narrative.as_text(result)
    assert text.startswith("Needs review")
    assert "The mask is implausible." in text
    assert text.endswith(DISCLAIMER)
    assert "P77" not in text


def test_the_text_leaves_out_nothing_of_a_prediction():
    text = narrative.as_text(EVERYTHING)
    for words in (
        "Recurrence-free survival at 1 year among patients who had NAR: about 65% (50 to 75%) [site]",
        "not the effect of choosing it",
        "DeepDMLR probability of anatomical resection: about 35%",
        "Sphericity: 12 points towards NAR",
        "Expected margin under 1 cm: unknown (not entered)",
        "Probability of microvascular invasion: about 30% (20 to 45%) [public-data]",
        "Five-year survival: follow-up in training was too short",
        "Child-Pugh A; ICG R15 under 10%",
        "Cirrhosis: yes (form)",
        "segmenter 1 [public-data]",
        "public-data (trained on public data, not validated at this site)",
    ):
        assert words in text


def test_the_reason_for_no_recommendation_stands_under_the_headline():
    other = Withheld(what="radiomics", reason="the lesion is one voxel")
    reason = Withheld(what="recommendation and survival", reason="the patient is Child-Pugh B")
    outside = Prediction(withheld=[other, reason])
    assert narrative.opening(outside) == "No recommendation. The patient is Child-Pugh B."


def test_a_ratio_is_not_shown_as_a_percentage():
    ratio = Finding(family="score", name="apri", label="APRI", value=0.42, unit="1", evidence="published")
    assert wording.finding(ratio) == "APRI: 0.42"


def test_codes_are_distinct_and_fit_dicom():
    made = [wording.survival_code(estimate("RFS", 18, 0.5, operation)) for operation in codes.OPERATIONS]
    every = [*codes.catalogue(), *made]
    assert len({code.value for code in every}) == len(every) > 50
    assert all(len(code.value) <= 16 and len(code.meaning) <= 64 for code in every)
