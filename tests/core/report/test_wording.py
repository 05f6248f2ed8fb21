from hepacs.domain import codes
from hepacs.domain.result import Finding
from hepacs.report import wording
from tests.support.conformance import codes_in
from tests.support.results import estimate


def test_a_ratio_is_not_shown_as_a_percentage():
    ratio = Finding(family="score", name="apri", label="APRI", value=0.42, unit="1", evidence="published")
    assert wording.finding(ratio) == "APRI: 0.42"


def test_codes_are_distinct_and_fit_dicom():
    made = [wording.survival_code(estimate("RFS", 18, 0.5, operation)) for operation in codes.OPERATIONS]
    every = [*codes_in(codes), *made]
    assert len({code.value for code in every}) == len(every) > 50
    assert all(len(code.value) <= 16 and len(code.meaning) <= 64 for code in every)
