import pytest

from hepacs.models.registry import Registry
from hepacs_workers.stages.predict import predict
from tests.support.cases import reasons, record, scan

INSIDE = {
    "hcc": "yes",
    "child_pugh": "A",
    "icg_r15": 9.9,
    "planned_remnant": 40.1,
    "macrovascular_invasion": "no",
    "metastasis": "no",
    "prior_therapy": "no",
}


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"hcc": "no"}, "not HCC"),
        ({"child_pugh": "B"}, "Child-Pugh"),
        ({"bilirubin": 60, "albumin": 27}, "Child-Pugh"),
        ({"icg_r15": 10}, "ICG R15"),
        ({"planned_remnant": 40}, "remnant"),
        ({"macrovascular_invasion": "yes"}, "macrovascular"),
        ({"portal_vein_invasion": "yes"}, "macrovascular"),
        ({"nodal_metastasis": "yes"}, "metastasis"),
        ({"prior_therapy": "yes"}, "earlier therapy"),
        ({"bclc": "C"}, "BCLC"),
        ({"ecog": 3}, "BCLC"),
        ({"age": 9}, "under 18"),
        ({"tumour_count": 4}, "tumour board"),
        ({"infiltrative": "yes"}, "tumour board"),
    ],
)
def test_a_patient_known_to_be_outside_gets_the_reason_and_no_figure(values, reason):
    prediction = predict(record(satellites="yes", **values), Registry(), scan())
    assert (prediction.recommendation, prediction.survival, prediction.models) == (None, [], [])
    assert reason in reasons(prediction)
    assert set(values) <= {each.name for each in prediction.inputs}


def test_a_patient_just_inside_has_nothing_unchecked():
    prediction = predict(record(**INSIDE), Registry(), scan())
    assert prediction.hcc_recorded
    assert (prediction.unchecked, prediction.withheld, len(prediction.survival)) == ([], [], 4)


def test_unknown_conditions_are_listed_and_withhold_nothing():
    prediction = predict(record(icg_r15="<15"), Registry(), scan())
    assert not prediction.hcc_recorded
    assert (len(prediction.unchecked), len(prediction.survival)) == (len(INSIDE), 4)


def test_symptoms_alone_do_not_put_a_patient_outside():
    assert predict(record(ecog=1, **INSIDE), Registry(), scan()).survival


@pytest.mark.parametrize("sizes", [(30, 20, 10, 10), (125,)])
def test_widespread_disease_in_the_mask_goes_to_the_tumour_board(sizes):
    prediction = predict(record(), Registry(), scan(sizes))
    assert prediction.recommendation is None
    assert "tumour board" in reasons(prediction)


@pytest.mark.parametrize(("doubtful", "reason"), [((), "no lesion found"), ((25,), "only doubtful")])
def test_without_a_counted_lesion_there_is_no_figure_even_from_a_recorded_size(doubtful, reason):
    prediction = predict(
        record(tumour_size=3, tumour_count=1, satellites="yes"), Registry(), scan((), doubtful)
    )
    assert (prediction.recommendation, prediction.survival) == (None, [])
    assert reason in reasons(prediction)
    assert "no tumour" not in reasons(prediction)


def test_doubtful_lesions_count_nowhere():
    with_doubtful = scan((30,), doubtful_mm=(130, 20, 20, 20))
    assert predict(record(**INSIDE), Registry(), with_doubtful) == predict(
        record(**INSIDE), Registry(), scan((30,))
    )
