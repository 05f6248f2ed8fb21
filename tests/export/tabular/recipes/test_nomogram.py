from xml.etree import ElementTree

import numpy as np
import pytest

from hepacs_workers.stages.predict import predict
from hepacs_workers.stages.predict.families.nomogram import FAMILY, HEAD, Nomogram
from hepacs_workers.stages.predict.patient_inputs import PatientInputs
from hepacs_workers.stages.predict.table_model import TableModel
from tests.support.cases import RADIOMICS_SETTINGS, reasons, record, scan
from tests.support.families import activated, nomogram_columns, train, write_table
from tests.support.shell import hepacs_here

STRONG, UNREPEATABLE = "t2-original_glcm_Contrast", "portal-original_glcm_Idm"
FEATURES = dict.fromkeys(
    [STRONG, UNREPEATABLE, *(f"arterial-original_glcm_Noise{n}" for n in range(10))], 10.0
)
INFO = {"modality": "MR", "contrast": "extracellular", "radiomics_settings": RADIOMICS_SETTINGS}
PATIENT = {"afp": 20, "macrovascular_invasion": "no", "non_smooth_margin": "no"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nomogram")
    table = write_table(folder / "cohort.csv", nomogram_columns(400, features=FEATURES), **INFO)
    train("nomogram", table, "--out", folder / "out")
    return folder / "out"


@pytest.fixture(scope="module")
def registry(trained):
    return activated(trained)


def answer(registry, evidence=None, **values):
    prediction = predict(record(**PATIENT | values), registry, evidence)
    risks = [each.value for each in prediction.findings if each.name == "early_recurrence"]
    return next(
        zip([each.name for each in prediction.models if each.family == "nomogram"], risks, strict=True), None
    )


def test_the_score_takes_the_repeatable_feature_and_adds_to_the_findings(trained, registry):
    manifest = registry.find("nomogram-radiomics").manifest
    inputs = {each.name for each in manifest.inputs}
    assert STRONG in inputs and UNREPEATABLE not in inputs and manifest.performance["gain"]["lower"] > 0
    low, high = (answer(registry, scan(features=FEATURES | {STRONG: value})) for value in (7.0, 13.0))
    assert low[0] == "nomogram-radiomics" and high[1] > 3 * low[1]
    report = (trained / "report.html").read_text()
    assert all(
        text in report for text in ("11 of 12 features have an ICC", "Hosmer-Lemeshow", "image/svg+xml")
    )


def test_without_its_kind_of_scan_the_clinical_nomogram_answers(registry):
    assert (
        answer(registry)[0]
        == answer(registry, scan(features=FEATURES, modality="CT"))[0]
        == "nomogram-clinical"
    )


def test_afp_counts_only_as_over_400_or_not(registry):
    assert answer(registry, afp=400) == answer(registry, afp="<300") == answer(registry)
    assert answer(registry, afp=400.5) == answer(registry, afp=">1210") > answer(registry)
    assert answer(registry, afp=">300") is None
    assert "does not tell" in str(reasons(predict(record(**PATIENT | {"afp": ">300"}), registry)))


def test_with_vascular_invasion_only_somebody_who_asks_gets_the_risk_and_the_points(registry):
    invaded = record(**PATIENT | {"macrovascular_invasion": "yes"})
    assert not [each for each in predict(invaded, registry).findings if each.family == "nomogram"]
    assert len(FAMILY.explain(PatientInputs(invaded), registry)[0].findings) == 2


def test_the_points_give_the_models_own_probability(registry):
    model = TableModel.of(registry.find("nomogram-radiomics"))
    nomogram = Nomogram.model_validate(model.settings.details)
    rows = np.random.default_rng(0).normal(size=(50, len(model.inputs))).astype(np.float32)
    votes = nomogram.vote(nomogram.points(model.output(HEAD, "factors", rows)).sum(axis=1))
    assert model.settings.heads[HEAD].calibration.apply(votes) == pytest.approx(
        model.run(HEAD, rows), abs=1e-5
    )


def test_the_drawing_marks_the_patients_points(registry):
    (chart,) = FAMILY.explain(PatientInputs(record(**PATIENT | {"afp": 900})), registry)[1]
    assert chart.lines == ["AFP over 400 ng/mL 100", "Gross vascular invasion 0", "Non-smooth margin 0"]
    marks = ElementTree.fromstring(chart.svg).findall("{*}circle")
    assert [float(mark.get("cx")) for mark in marks[:3]] == [610, 190, 190] and len(marks) == 5


def test_evaluate_takes_only_the_kind_of_scan_that_was_trained_on(trained, tmp_path):
    columns, table = nomogram_columns(80, 1, FEATURES), tmp_path / "a.csv"
    command = "evaluate", "nomogram", table, "--model", trained / "nomogram-radiomics"
    write_table(table, columns, **INFO)
    assert "Radiomics score alone" in hepacs_here(*command)
    write_table(table, columns, **INFO | {"contrast": "hepatobiliary"})
    assert "modality, contrast or radiomics settings" in hepacs_here(*command, status=2)
