import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hepacs.domain.errors import InputError
from hepacs.domain.evidence import Evidence
from hepacs.models.bundle import Bundle
from hepacs.report import narrative
from hepacs_export.cohorts.public import NEWCASTLE, SYSUCC, read_public_cohorts
from hepacs_export.cohorts.table import read_cohort
from hepacs_export.evaluation.survival import FollowUp, survival_at
from hepacs_export.tabular.forest import times_of_death
from hepacs_export.tabular.recipes.treatment import IntermediateStage, TreatmentRecipe
from hepacs_workers.stages.predict import predict
from hepacs_workers.stages.predict.families.treatment import FAMILY, Hierarchy, shares
from hepacs_workers.stages.predict.patient_inputs import PatientInputs
from tests.support.cases import reasons, record, scan
from tests.support.families import PAPERS_TREATMENTS, activated, train, treatment_columns, write_table
from tests.support.shell import hepacs_here

PATIENT = {"tumour_size": 2.5, "tumour_count": 1, "afp": 20, "age": 60, "albumin": 42}
STAGED = {"ecog": 0, "child_pugh": "A", "macrovascular_invasion": "no", "metastasis": "no"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("treatment")
    train("treatment", write_table(folder / "cohort.csv", treatment_columns(240)), "--out", folder / "out")
    return folder / "out"


@pytest.fixture(scope="module")
def registry(trained):
    return activated(trained)


def findings(registry, evidence=None, **values):
    prediction = predict(record(**PATIENT | values), registry, evidence)
    return {each.name: each for each in prediction.findings if each.family == "treatment"}


def recipe(tmp_path, columns):
    return TreatmentRecipe(read_cohort(write_table(tmp_path / "cohort.csv", columns)))


def test_the_planted_effects_are_learnt_and_measured(trained, registry):
    manifest = Bundle.open(trained / "treatment").manifest
    assert manifest.settings["heads"]["classifier-1"]["inputs"][0] == "tumour_size"
    assert manifest.performance["gain"]["lower"] > 0.2 and manifest.performance["accuracy"]["value"] < 0.9
    assert manifest.performance["c_index TACE"]["value"] > 0.6
    assert findings(registry)["given"].value.startswith("resection")
    large = findings(registry, tumour_size=12)
    assert large["given"].value.startswith("supportive care") and "OS-resection-36" not in large
    assert (
        findings(registry, afp=3)["OS-resection-36"].value
        > findings(registry, afp=1500)["OS-resection-36"].value
    )


def test_the_report_has_the_guideline_and_milan_and_says_what_it_describes(registry):
    text = narrative.as_text(predict(record(**PATIENT | STAGED), registry))
    assert "BCLC 2022 guideline for stage A: resection or ablation or transplant\n" in text
    assert any("BCLC 2022 guideline" in line and ": published (" in line for line in text.splitlines())
    assert (
        "within the Milan criteria" in text
        and "not necessarily the best" in text
        and "only if this is HCC" in text
    )
    assert "milan" not in findings(registry, **STAGED, tumour_size=6) and "milan" not in findings(registry)
    assert "milan" not in findings(registry, **STAGED, transplant_candidate="no")


def test_whom_the_cohort_cannot_speak_for_gets_the_reason(registry):
    assert "not trained on patients with metastasis" in str(
        reasons(predict(record(**PATIENT, metastasis="yes"), registry))
    )
    assert not findings(registry, metastasis="yes") and not findings(registry, hcc="no")
    assert not findings(registry, scan(sizes_mm=())) and not findings(registry, tumour_size=39)
    assert "not known" in str(reasons(predict(record(tumour_size=3, tumour_count=1), registry)))


def test_a_size_from_a_weak_mask_weakens_every_figure(registry):
    known = record(afp=20, age=60, albumin=42)
    found = predict(known, registry, scan(evidence=Evidence.UNVALIDATED)).findings
    assert {each.evidence for each in found if each.family == "treatment"} == {Evidence.UNVALIDATED}


def test_outside_the_resection_models_a_result_has_the_treatments_but_no_survival(registry):
    outside = record(**PATIENT | STAGED, icg_r15=20)
    assert "OS-resection-36" in findings(registry, **STAGED)
    assert set(findings(registry, **STAGED, icg_r15=20)) == {"given", "bclc", "milan"}
    assert "treatment model: outside what the models cover: ICG R15" in reasons(predict(outside, registry))
    assert "OS-resection-36" in [
        each.name for each in FAMILY.explain(PatientInputs(outside), registry)[0].findings
    ]


def test_the_chart_has_the_commonest_treatment_first_and_its_alternative(registry):
    (chart,) = FAMILY.explain(PatientInputs(record(**PATIENT | {"tumour_size": 5.8})), registry)[1]
    assert [line.split(":")[0] for line in chart.lines[:2]] == ["TACE", "Resection"]


def test_evaluate_measures_other_patients_and_names_a_missing_column(trained, tmp_path):
    columns, report = treatment_columns(90, seed=1), tmp_path / "new folder" / "later.html"
    command = "evaluate", "treatment", write_table(tmp_path / "a.csv", columns), "--model", trained
    assert "The treatment given" in hepacs_here(*command, "--out", report)
    assert "The treatment given" in report.read_text()
    assert "ends in .html" in hepacs_here(*command, "--out", tmp_path / "a.csv", status=2)
    write_table(tmp_path / "a.csv", columns | {"death": ["yes"] * 90, "os_time [mo]": [1] * 90})
    assert "Survival after" not in hepacs_here(*command)
    del columns["tumour_size [cm]"]
    write_table(tmp_path / "a.csv", columns)
    assert "no values of tumour_size" in hepacs_here(*command, status=2)


def test_the_papers_treatments_give_the_papers_six_classifiers(tmp_path):
    hierarchy = Hierarchy.model_validate(
        recipe(tmp_path, treatment_columns(320, treatments=PAPERS_TREATMENTS)).plan
    )
    assert [fork.yes for fork in hierarchy.forks.values()] == [
        ["resection", "ablation"],
        *([each] for each in ("resection", "TACE", "TACE with radiotherapy", "systemic", "supportive")),
    ]
    assert "transplant" in hierarchy.horizons and "transplant" not in hierarchy.treatments
    assert shares(hierarchy, np.random.default_rng(0).random((6, 9))).sum(axis=1) == pytest.approx(1)


def test_a_cohort_that_will_not_do_is_told_why(tmp_path):
    columns = treatment_columns(90)
    with pytest.raises(InputError, match=r"two treatments.*TACE 90"):
        recipe(tmp_path, columns | {"treatment": ["TACE"] * 90})
    with pytest.raises(InputError, match=r"no `treatment` on record \(90\)"):
        recipe(tmp_path, {name: values for name, values in columns.items() if name != "treatment"})
    leaking = recipe(
        tmp_path, columns | {"ablation_feasible": np.where(columns["treatment"] == "resection", "yes", "no")}
    )
    assert leaking.leaks == ["ablation_feasible"] and "ablation_feasible" in leaking.warnings[0]


def test_treatments_that_follow_nothing_give_no_bundle(tmp_path):
    columns = {"age": np.random.default_rng(1).integers(40, 80, 80), "treatment": ["TACE", "resection"] * 40}
    table = write_table(tmp_path / "cohort.csv", columns)
    assert "No model was good enough" in train("treatment", table, "--out", tmp_path / "out", status=3)
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"report.html", "figures.json"}


@given(st.lists(st.tuples(st.integers(0, 40), st.booleans()), min_size=1, max_size=25))
def test_a_leaf_holds_its_patients_kaplan_meier_curve(patients):
    follow_up, everybody = FollowUp.of(patients), np.ones(len(patients), dtype=int)
    (classes,) = times_of_death(follow_up, [6, 24])(0 * everybody, everybody, 1)
    assert 1 - classes.cumsum() == pytest.approx(
        [survival_at(follow_up, 6).value, survival_at(follow_up, 24).value, 0]
    )


def test_the_public_cohorts_are_read_whole(real_data):
    def public_cohort(source):
        return read_public_cohorts(real_data / "clinical", [source])

    newcastle = TreatmentRecipe(public_cohort(NEWCASTLE))
    assert len(newcastle.data) == 310 and "resection" not in json.dumps(newcastle.plan)
    sysucc = IntermediateStage(public_cohort(SYSUCC))
    assert len(sysucc.data) == 1615 and sysucc.plan["commonest"] == "TACE"
