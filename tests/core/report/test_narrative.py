import pytest

from hepacs.domain.result import DISCLAIMER, Diameter, Lesion, Prediction, Result, Withheld
from hepacs.report import narrative, wording
from tests.support.results import EVERYTHING, FIRST_DAY

LINE = Diameter(slice_index=0, start=(0, 0), end=(1, 1))
DOUBTFUL = Lesion(number=1, volume_ml=0.04, long_axis_mm=4.4, long_axis=LINE, doubtful=True)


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
    assert narrative.document_of(outside).opening == "No recommendation. The patient is Child-Pugh B."
