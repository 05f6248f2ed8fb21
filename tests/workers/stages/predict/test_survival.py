"""The shipped bundles, through `predict`."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hepacs.domain.evidence import Evidence
from hepacs.models.bundle import Bundle
from hepacs.models.registry import Registry
from hepacs_workers.stages.predict import predict
from hepacs_workers.stages.predict.table_model import TableModel
from hepacs_workers.stages.predict.targets import horizons_of, keep_in_order
from tests.support.cases import assert_in_order, figures, reasons, record, scan

TUMOUR = {"tumour_size": 4, "tumour_count": 1}


def predicted(images=None, **values):
    return predict(record(**values), Registry(), images)


def probabilities(**values):
    return np.array([each.probability for each in predicted(**values).survival])


def activate_copy(tmp_path, name, evidence=Evidence.SITE, **changes):
    changes["evidence"] = evidence
    shipped = Registry().find(name)
    folder = shutil.copytree(shipped.folder, tmp_path / "copy")
    registry = Registry(tmp_path / "models")
    registry.activate([Bundle.seal(folder, shipped.manifest.model_copy(update={"name": "ours", **changes}))])
    return registry


def test_a_scan_alone_gives_the_four_figures_for_either_operation():
    prediction = predicted(scan((44, 12)))
    assert set(figures(prediction)) == set(horizons_of("any"))
    assert prediction.survival == predicted(tumour_size=4.4, tumour_count=2).survival
    used = {each.name: (each.value, each.source) for each in prediction.inputs}
    assert (used["tumour_size"], used["tumour_count"]) == ((4.4, "segmentation"), (2, "segmentation"))


@pytest.mark.parametrize(
    ("values", "variant"),
    [
        ({}, "tumour"),
        ({"age": 60, "sex": "male", "cirrhosis": "yes"}, "tumour"),
        ({"afp": 20, "age": 60}, "afp"),
    ],
)
def test_a_missing_input_selects_a_model_trained_without_it(values, variant):
    prediction = predicted(**TUMOUR, **values, sodium=140)
    assert [model.name for model in prediction.models] == [f"deepsplr-{variant}", f"deeprplr-{variant}"]
    listed = {each.name for each in prediction.inputs if each.source != "computed"}
    assert listed == {each.name for each in Registry().find(f"deepsplr-{variant}").manifest.inputs}


def test_no_value_is_made_up():
    prediction = predicted(tumour_size=4, afp=20)
    assert prediction.survival == []
    assert "not known: Number of tumours" in reasons(prediction)


def test_a_value_on_record_that_does_not_hold_for_the_scan_is_named():
    stale = replace(record(**TUMOUR), unused={"afp": "it is from 90 days before the scan"})
    assert "AFP on record: it is from 90 days" in reasons(predict(stale, Registry()))


@pytest.mark.parametrize("values", [{"afp": 2_000_000}, {"tumour_size": 40}])
def test_an_input_far_outside_training_withholds_the_figure_and_no_smaller_model_answers(values):
    prediction = predicted(**TUMOUR | {"afp": 20, "age": 60, "sex": "male"} | values)
    assert prediction.survival == []
    assert "far outside the range seen in training" in reasons(prediction)


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        ("site", "public-data"),
        ("public-data", "public-data"),
        ("unvalidated", "unvalidated"),
        ("simulated", "simulated"),
    ],
)
def test_evidence_is_the_weakest_of_model_and_mask(mask, expected):
    prediction = predicted(scan(evidence=Evidence(mask)))
    assert {each.evidence for each in (*prediction.survival, *prediction.models)} == {expected}


def test_a_readers_size_and_number_do_not_rest_on_the_mask():
    prediction = predicted(scan((95,), evidence=Evidence.UNVALIDATED), **TUMOUR)
    assert prediction.survival == predicted(**TUMOUR).survival
    assert any(each.name == "size_conflict" and "95 mm" in each.value for each in prediction.findings)
    assert not any(each.name == "size_conflict" for each in predicted(scan((48,)), **TUMOUR).findings)


@pytest.mark.parametrize(
    ("sizes_mm", "limit"),
    [((48,), "50 mm for the Milan"), ((55,), "50 mm"), ((22,), "20 mm for BCLC"), ((31, 12), "30 mm")]
    + [(sizes, None) for sizes in ((12,), (31,), (70,), (48, 12), (31, 12, 12, 12))],
)
def test_a_size_within_the_outline_s_error_of_a_limit_is_borderline(sizes_mm, limit):
    def borderline(**values):
        return [
            each.value
            for each in predicted(scan(sizes_mm), **values).findings
            if each.name == "size_borderline"
        ]

    assert [limit in each for each in borderline()] == [True] * bool(limit)
    assert not borderline(**TUMOUR)


def test_scores_and_the_liver_ratio_carry_the_evidence_of_what_they_rest_on():
    images = scan((70,), evidence=Evidence.UNVALIDATED)
    prediction = predicted(images, height=170, weight=70, albumin=40, bilirubin=15)
    found = {each.name: (each.value, each.evidence) for each in prediction.findings}
    assert found["tumour_free_ratio"] == (round(100 * 1408 / 1280), "unvalidated")
    assert found["albi"] == (pytest.approx(-2.624, abs=0.005), "published")
    assert found["milan"] == ("outside", "unvalidated")
    assert {"height", "weight", "albumin", "bilirubin"} <= {each.name for each in prediction.inputs}


@pytest.mark.parametrize("others", [{}, {"afp": 30}])
def test_more_disease_means_worse_survival(others):
    mild = {"tumour_size": 2, "tumour_count": 1} | others
    for worse in [{"tumour_size": 12}, {"tumour_count": 3}, *([{"afp": 20_000}] if others else [])]:
        assert (probabilities(**mild | worse) < probabilities(**mild)).all(), worse


@given(arrays(float, (2, 3), elements=st.floats(-3, 5)))
def test_the_risk_never_falls_as_size_number_or_afp_rises(pair):
    for bundle in Registry().active("resection"):
        model = TableModel.of(bundle)
        ends = (model.scaling.quantiles[:, [end]].T for end in (0, -1))
        rows = np.sort(pair, axis=0)[:, : len(model.inputs)].clip(
            *(model.scaling.apply(each, each) for each in ends)
        )
        milder, worse = model.run_all(list(model.settings.heads), rows.astype(np.float32))[..., 0].T
        assert (milder <= worse + 1e-6).all()


@pytest.mark.parametrize("others", [{}, {"afp": 30}])
def test_one_huge_tumour_is_worse_than_three_small_ones_and_the_curve_keeps_falling(others):
    huge, small = (probabilities(tumour_size=s, tumour_count=n, **others) for s, n in ((18, 1), (2, 3)))
    assert (huge < small).all()
    assert (np.diff(probabilities(tumour_size=5, tumour_count=1, **others)[1:]) < -0.03).all()


@pytest.mark.parametrize(
    ("size", "afp", "risk"), [(4, 300, "high"), (4, 20, "low"), (7, 5, "high"), (4, None, None)]
)
def test_the_french_afp_model_stands_beside_the_estimates_where_the_afp_is_known(size, afp, risk):
    findings = predicted(tumour_size=size, tumour_count=1, **({"afp": afp} if afp else {})).findings
    assert next((each.value.split()[0] for each in findings if each.name == "afp_model_risk"), None) == risk


def test_a_shipped_bundle_that_is_activated_does_not_outrank_a_fuller_one(tmp_path):
    prediction = predict(
        record(**TUMOUR, afp=20), activate_copy(tmp_path, "deepsplr-tumour", Evidence.PUBLIC_DATA)
    )
    assert prediction.models[0].name == "deepsplr-afp"


def test_a_bound_stands_for_the_patients_beyond_it():
    assert (probabilities(**TUMOUR, afp=">1210") < probabilities(**TUMOUR, afp=1210)).all()


@given(
    size=st.floats(0.5, 25).map(lambda value: round(value, 1)),
    count=st.integers(1, 3),
    others=st.fixed_dictionaries(
        {"afp": st.integers(1, 100_000), "sex": st.sampled_from(["male", "female"])},
        optional={"age": st.integers(20, 88), "cirrhosis": st.booleans()},
    ),
)
def test_every_ordinary_patient_gets_figures_that_are_in_order(size, count, others):
    prediction = predicted(tumour_size=size, tumour_count=count, **others)
    assert len(prediction.survival) == 4
    assert_in_order(prediction)


@given(arrays(float, (4, 3), elements=st.floats(0, 1)))
def test_any_figures_are_put_in_order_and_stay_inside_their_intervals(raw):
    ordered = keep_in_order(horizons_of("AR"), np.sort(raw))
    assert (np.diff(ordered[1:], axis=0) <= 0).all()
    assert (ordered[3] <= ordered[0]).all()
    assert (np.diff(ordered, axis=1) >= -1e-12).all()
    assert np.array_equal(keep_in_order(horizons_of("AR"), ordered), ordered)


def test_a_simulated_bundle_serves_only_generated_patients(tmp_path):
    registry = activate_copy(tmp_path, "deepsplr-tumour", evidence=Evidence.SIMULATED)
    for images in (None, scan()):
        real = predict(record(**TUMOUR), registry, images)
        assert {each.evidence for each in real.survival} == {"public-data"}
        assert "never used for a real patient" in reasons(real)
    assert figures(predict(record(), registry, scan(generated=True)))["OS", 36, "any"].evidence == "simulated"


def test_a_bundle_that_fails_its_checksum_is_refused_by_name(tmp_path):
    registry = activate_copy(tmp_path, "deepsplr-tumour")
    (registry.find("ours").folder / "OS.onnx").write_bytes(b"other")
    prediction = predict(record(**TUMOUR), registry)
    assert "ours@2: OS.onnx fails its checksum" in reasons(prediction)
    assert prediction.models[0].name == "deepsplr-tumour"


def test_a_bundle_that_this_release_cannot_read_is_refused_by_name(tmp_path):
    prediction = predict(record(**TUMOUR), activate_copy(tmp_path, "deepsplr-tumour", settings={"heads": 3}))
    assert "ours@2" in reasons(prediction)
    assert len(prediction.survival) == 4
