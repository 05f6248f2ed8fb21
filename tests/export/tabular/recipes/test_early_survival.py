import re
from itertools import permutations

import numpy as np
import pytest

from hepacs.domain.errors import InputError
from hepacs_export.cohorts.table import Outcome, Participant, read_cohort
from hepacs_export.evaluation.report import Report
from hepacs_export.tabular.recipes.early_survival import PUBLISHED, EarlySurvivalRecipe, evaluate, least_score
from hepacs_workers.stages.predict import predict
from hepacs_workers.stages.predict.families.early_survival import FAMILY, shap_values
from hepacs_workers.stages.predict.patient_inputs import PatientInputs
from hepacs_workers.stages.predict.table_model import TableModel
from tests.support.cases import reasons, record
from tests.support.families import activated, early_columns, train, write_table

PATIENT = {"tumour_size": 3, "tumour_count": 1, "afp": 30, "albumin": 42, "bilirubin": 12, "inr": 1.05}
PATIENT |= {"platelets": 180, "lymphocytes": 1.5}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("early")
    train("early-survival", write_table(folder / "cohort.csv", early_columns(300)), "--out", folder / "out")
    return folder / "out"


@pytest.fixture(scope="module")
def registry(trained):
    return activated(trained)


def findings(registry, **values):
    found = predict(record(**PATIENT | values), registry).findings
    return {each.name: each for each in found if each.family == "early-survival"}


def test_it_uses_the_papers_six_and_finds_the_planted_one(trained, registry):
    manifest = registry.find("early-survival").manifest
    assert tuple(each.name for each in manifest.inputs) == PUBLISHED
    assert manifest.performance["OS-60"]["auc"]["lower"] > 0.7 and manifest.performance["log_rank_p"] < 0.001
    good, poor = findings(registry, monocytes=0.2), findings(registry, monocytes=0.9)
    assert (good["group"].value, poor["group"].value) == ("low", "high")
    assert poor["moved"].value.startswith("Lymphocyte-to-monocyte ratio +")
    for each in (good, poor):
        assert each["OS_12m"].value >= each["OS_36m"].value >= each["OS_60m"].value >= each["OS_60m"].lower
    report = (trained / "report.html").read_text()
    assert all(text in report for text in ("Okuda", "CUPI", "log-rank", "SHAP", "monocyte ratio up to"))
    assert 2 < float(re.search(r"<td>Lymphocyte-to-monocyte ratio up to ([\d.]+)", report)[1]) < 6
    assert len(FAMILY.explain(PatientInputs(record(**PATIENT, monocytes=0.4)), registry)[1]) == 2


def test_shap_values_are_the_mean_gain_over_every_order_of_the_inputs(registry):
    model = TableModel.of(registry.find("early-survival"))
    row, orders = np.float32([0.5, -1, 2, 1, -0.3, 0.7]), np.array(list(permutations(range(6))))
    rank = orders.argsort(axis=1)
    steps = model.run("OS-60", np.float32((rank[:, None] < np.arange(7)[:, None]) * row).reshape(-1, 6))[:, 0]
    expected = np.take_along_axis(np.diff(steps.reshape(-1, 7)), rank, axis=1).mean(axis=0)
    assert shap_values(model, "OS-60", row[None])[0] == pytest.approx(expected, abs=1e-6)


def test_disease_beyond_the_early_stage_gets_no_figure(registry):
    beyond = PATIENT | {"monocytes": 0.4, "tumour_count": 2, "tumour_size": 5}
    assert not findings(registry, **beyond)
    assert "early-survival was not trained on patients with" in str(
        reasons(predict(record(**beyond), registry))
    )


def test_outside_the_resection_models_a_result_has_no_survival_and_no_risk_group(registry):
    prediction = predict(record(**PATIENT, monocytes=0.4, icg_r15=20), registry)
    assert not findings(registry, monocytes=0.4, icg_r15=20) and not prediction.models
    assert "early-survival model: outside what the models cover: ICG R15" in reasons(prediction)


def test_other_patients_are_measured_and_the_forest_selects_where_the_six_are_not_all_there(
    registry, tmp_path
):
    columns = early_columns(200, seed=1)
    evaluate(
        [registry.find("early-survival")], write_table(tmp_path / "a.csv", columns), report := Report("")
    )
    assert re.search(r"Gain over the baseline.*: \+0\.\d+ \(\+0", report.blocks[-1]["text"])
    del columns["inr"]
    recipe = EarlySurvivalRecipe(read_cohort(write_table(tmp_path / "a.csv", columns)))
    recipe.plan = {"horizons": [36]}
    inputs = recipe.fit(np.ones(len(recipe.data), dtype=bool)).runnable.settings.heads["OS-36"].inputs
    assert inputs[0] == "lmr" and len(inputs) < 5


def test_too_few_deaths_are_counted(tmp_path):
    table = write_table(tmp_path / "a.csv", early_columns(60) | {"death": ["no"] * 60})
    with pytest.raises(InputError, match="Too few events: 0 patients with death"):
        EarlySurvivalRecipe(read_cohort(table))


def test_an_input_that_gives_death_away_is_left_out(tmp_path):
    columns = early_columns(120)
    columns["crp [mg/L]"] = columns["os_time [mo]"]
    recipe = EarlySurvivalRecipe(read_cohort(write_table(tmp_path / "a.csv", columns)))
    assert recipe.leaks == ["crp"] and "crp" not in recipe.data.names


def test_a_stage_counts_what_is_not_recorded_as_normal():
    patient = Participant(record(tumour_size=2.5, tumour_count=2, afp=600, albumin=29), Outcome())
    assert [least_score(name, patient) for name in ("okuda", "jis", "clip", "cupi")] == [1, 2, 2, -3]
