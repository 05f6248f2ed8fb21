"""From a cohort table, through the command and activation, to predictions."""

import json
from dataclasses import replace

import pytest

from hepacs.domain.evidence import Evidence
from hepacs.models.bundle import Bundle
from hepacs.models.registry import Registry
from hepacs_export.cohorts.table import Cohort, CohortInfo, write_cohort
from hepacs_export.tabular import training
from hepacs_export.tabular.recipes.resection.site import SiteRecipe
from hepacs_workers.stages.predict import predict
from hepacs_workers.stages.predict.targets import horizons_of
from tests.support.cases import RADIOMICS_SETTINGS, assert_in_order, figures, reasons, record, scan
from tests.support.cohorts import generated_patients
from tests.support.families import activated, train

FEATURES = [f"original_glszm_Feature{number}" for number in range(20)]
DECIDING, PROGNOSTIC = FEATURES[:2]
TYPICAL = generated_patients(1, FEATURES, seed=5)[0].record
CHEAPLY = ("--no-compare", "--processes", 1)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    info = CohortInfo(
        generated=True, modality="MR", contrast="extracellular", radiomics_settings=RADIOMICS_SETTINGS
    )
    write_cohort(Cohort(generated_patients(260, FEATURES), info), folder / "cohort.csv")
    write_cohort(Cohort(generated_patients(12, FEATURES, seed=1), info), folder / "external.csv")
    train(
        "resection",
        folder / "cohort.csv",
        "--external",
        folder / "external.csv",
        "--out",
        folder / "out",
        *CHEAPLY,
    )
    return folder / "out"


@pytest.fixture(scope="module")
def registry(trained):
    return activated(trained)


def predicted(registry, known=TYPICAL, values=None, **images):
    features = dict.fromkeys(FEATURES, 0.0) | {DECIDING: 0.2} | (values or {})
    return predict(known, registry, scan(features=features, **{"generated": True} | images))


def names(prediction):
    return [model.name for model in prediction.models]


def test_training_finds_the_planted_inputs(trained):
    for name, planted in (
        ("deepdmlr", {DECIDING}),
        ("deepsplr", {PROGNOSTIC, "afp"}),
        ("deeprplr", {PROGNOSTIC, "afp"}),
    ):
        manifest = Bundle.open(trained / f"{name}-radiomics-clinical").manifest
        heads = {head: set(each["inputs"]) for head, each in manifest.settings["heads"].items()}
        assert all(
            planted <= inputs for head, inputs in heads.items() if (head == "AR") == (name == "deepdmlr")
        )
        assert (manifest.evidence, manifest.radiomics_settings) == ("simulated", RADIOMICS_SETTINGS)
        assert manifest.performance["onnx_largest_gap"] < 1e-5


def test_a_model_no_better_than_chance_is_reported_and_not_written(trained):
    measured = json.loads((trained / "figures.json").read_text())
    assert (
        measured["deepdmlr-clinical"]["AR"]["auc"]["lower"]
        < 0.5
        < measured["deepdmlr-radiomics"]["AR"]["auc"]["lower"]
    )
    assert not (trained / "deepdmlr-clinical").exists()
    assert "Not written: deepdmlr-clinical" in (trained / "report.html").read_text()


def test_the_report_has_every_part(trained):
    page = (trained / "report.html").read_text()
    parts = [
        "is generated",
        "Mann-Whitney",
        "Cox hazard ratios",
        "LASSO paths",
        "Correlations",
        "External validation",
    ]
    assert [part for part in parts if part not in page] == []
    assert all(page.count(f"<figcaption>{part}") == 2 for part in ("ROC", "Calibration", "Decision curves"))
    assert "DeLong" in page
    assert ">nan" not in page


def test_all_nine_outputs_reach_a_prediction(registry):
    prediction = predicted(registry)
    assert set(figures(prediction)) == {*horizons_of("AR"), *horizons_of("NAR")}
    assert 0.3 < prediction.recommendation.probability_ar < 0.7
    assert {each.evidence for each in (prediction.recommendation, *prediction.survival)} == {"simulated"}
    assert names(prediction) == [
        f"{name}-radiomics-clinical" for name in ("deepdmlr", "deepsplr", "deeprplr")
    ]
    assert_in_order(prediction)
    worse = figures(predicted(registry, values={PROGNOSTIC: 1.5}))
    assert all(worse[key].probability < each.probability for key, each in figures(prediction).items())


@pytest.mark.parametrize(("value", "choice"), [(1.5, "AR"), (-1.0, "NAR")])
def test_deepdmlr_decides_and_is_provisional_while_the_mask_is_unvalidated(registry, value, choice):
    advice = predicted(registry, values={DECIDING: value}).recommendation
    assert (advice.choice, len(advice.criteria), advice.contributions[0].name) == (choice, 3, DECIDING)
    assert (advice.contributions[0].effect > 0) == (choice == "AR")
    unsure = predicted(registry, values={DECIDING: value}, evidence=Evidence.UNVALIDATED).recommendation
    assert (unsure.choice, unsure.would_settle) == (
        f"provisional_{choice}",
        ["a confirmed outline of the lesion"],
    )


def test_a_readers_finding_settles_the_choice_with_deepdmlr_beside_it(registry):
    known = TYPICAL.filled_with(record(satellites="yes").values.values())
    prediction = predicted(registry, known, {DECIDING: -1.0})
    assert (prediction.recommendation.choice, prediction.recommendation.evidence) == ("AR", "published")
    beside = next(each for each in prediction.findings if each.name == "probability_ar")
    assert (beside.value < 0.5, beside.evidence) == (True, "simulated")


def test_an_operation_that_like_patients_never_had_is_withheld(registry):
    prediction = predicted(registry, values={DECIDING: -2.6})
    assert set(figures(prediction)) == set(horizons_of("NAR"))
    assert "almost never had AR" in reasons(prediction)


def test_missing_inputs_select_the_radiomics_or_the_clinical_models(registry):
    assert names(predicted(registry, record())) == [
        "deepdmlr-radiomics",
        "deepsplr-radiomics",
        "deeprplr-radiomics",
    ]
    assert names(predict(TYPICAL, registry, scan(generated=True))) == [
        "deepsplr-clinical",
        "deeprplr-clinical",
    ]


@pytest.mark.parametrize(
    ("images", "reason"),
    [
        ({"modality": "CT"}, "trained on MR, and this scan is CT"),
        ({"contrast": "hepatobiliary"}, "this scan's is hepatobiliary"),
        ({"contrast": "unknown"}, "this scan's is unknown"),
        ({"settings": RADIOMICS_SETTINGS | {"bin_width": 25.0}}, "other radiomics settings (bin_width)"),
        ({"generated": False}, "never used for a real patient"),
    ],
)
def test_a_radiomics_bundle_runs_only_on_what_it_was_trained_on(registry, images, reason):
    prediction = predicted(registry, record(), **images)
    assert names(prediction) == ["deepsplr-tumour", "deeprplr-tumour"]
    assert prediction.recommendation.probability_ar is None
    assert reason in reasons(prediction)


@pytest.mark.parametrize(
    ("images", "reason"),
    [
        ({"values": {PROGNOSTIC: None}}, "undefined"),
        ({"degenerate": ["original"]}, "undefined"),
        ({"values": {PROGNOSTIC: 40.0}}, "far outside"),
    ],
)
def test_an_undefined_or_extreme_feature_withholds_survival(registry, images, reason):
    prediction = predicted(registry, **images)
    assert prediction.survival == []
    assert reason in reasons(prediction)


def test_earlier_results_are_never_overwritten(trained):
    assert "not empty" in train("resection", trained.parent / "cohort.csv", "--out", trained, status=2)


def test_a_real_cohort_without_radiomics_gives_site_models_for_a_table(tmp_path):
    patients = [replace(patient, features={}) for patient in generated_patients(300, FEATURES)]
    bundles = training.train([SiteRecipe(Cohort(patients, CohortInfo(generated=False)), 2)], tmp_path)
    registry = Registry(tmp_path / "models")
    registry.activate(bundles)
    assert [each.evidence for each in predict(TYPICAL, registry).survival] == ["site"] * 8
