"""What is decided before any training: which outputs a cohort supports, and which inputs leak."""

from dataclasses import replace

import numpy as np
import pytest

from hepacs.domain.errors import InputError
from hepacs_export.cohorts.table import Cohort, CohortInfo, Outcome
from hepacs_export.tabular.recipes.resection.site import SiteRecipe
from tests.support.cases import RADIOMICS_SETTINGS, record
from tests.support.cohorts import generated_patients

FEATURES = [f"wavelet-LLH_glszm_Feature{number}" for number in range(12)]
INFO = CohortInfo(
    generated=True, modality="MR", contrast="extracellular", radiomics_settings=RADIOMICS_SETTINGS
)


def test_too_few_events_are_refused_with_the_number_needed():
    with pytest.raises(InputError, match=r"(?s)needs 15 of each.*1-year RFS: \d+ with.*about \d\d patients"):
        SiteRecipe(Cohort(generated_patients(20, FEATURES), INFO))


def test_the_outputs_that_have_enough_events_are_trained_and_the_others_named():
    patients = generated_patients(120, FEATURES)
    dead = [row for row, each in enumerate(patients) if each.outcome.death and each.outcome.os_time < 36]
    for row in dead[8:]:
        patients[row] = replace(patients[row], outcome=replace(patients[row].outcome, death=False))
    recipe = SiteRecipe(Cohort(patients, INFO))
    assert set(recipe.heads) == {"AR", *(f"RFS-{m}-{o}" for m in (12, 24, 36) for o in ("AR", "NAR"))}
    assert "3-year OS: 8 with the event" in recipe.warnings[0]


def test_a_cohort_of_one_operation_gets_one_estimate_for_both():
    patients = [each for each in generated_patients(200, FEATURES) if each.outcome.operation == "NAR"]
    recipe = SiteRecipe(Cohort(patients, INFO))
    assert recipe.heads == ["OS-36-any", "RFS-12-any", "RFS-24-any", "RFS-36-any"]
    assert "AR or NAR, and survival after each: 0 AR" in recipe.warnings[0]


@pytest.mark.parametrize(("noise", "left_out"), [(0.1, True), (1, True), (2, False)])
def test_an_afp_from_after_the_operation_is_left_out_or_named(noise, left_out):
    random, patients = np.random.default_rng(0), []
    for each in generated_patients(200, FEATURES):
        months, recurred = each.outcome.recurrence_free
        afp = round(float(np.exp(5 + 2.5 * (recurred and months <= 24) + random.normal(0, noise * 0.9))), 1)
        patients.append(replace(each, record=record(afp=afp).filled_with(each.record.values.values())))
    recipe = SiteRecipe(Cohort(patients, INFO))
    assert ("afp" not in recipe.data.names) == left_out
    assert any("afp" in each and ("Left out" in each) == left_out for each in recipe.warnings)


def test_an_operation_that_follows_the_size_alone_is_no_leak():
    patients = [
        replace(
            p, outcome=replace(p.outcome, operation="AR" if p.record.number("tumour_size") > 4 else "NAR")
        )
        for p in generated_patients(150, FEATURES)
    ]
    assert SiteRecipe(Cohort(patients, INFO)).warnings == []


def test_patients_whom_no_model_would_be_used_for_are_left_out_and_counted():
    patients = generated_patients(200, FEATURES)
    patients[0] = replace(patients[0], record=record(metastasis="yes"))
    patients[1] = replace(patients[1], treatment="TACE")
    patients[2] = replace(patients[2], record=record(alt=30))
    patients[3:] = [
        replace(
            each,
            record=each.record.filled_with(record(hepatitis_c=row < 4, cirrhosis=row < 5).values.values()),
        )
        for row, each in enumerate(patients[3:])
    ]
    recipe = SiteRecipe(Cohort(patients, INFO))
    assert len(recipe.data) == 198
    assert recipe.left_out == {"extrahepatic metastasis": 1, "another first treatment than resection": 1}
    assert not {"alt", "hepatitis_c"} & set(recipe.data.names)
    assert "cirrhosis" in recipe.data.names


def test_cohorts_that_share_a_scan_or_differ_in_their_radiomics_are_refused():
    patients, others = generated_patients(200, FEATURES), generated_patients(5, FEATURES, seed=1)
    cohort = Cohort(patients, INFO)
    with pytest.raises(InputError, match="in both cohorts"):
        SiteRecipe(cohort, 5, Cohort([*others, patients[0]], INFO))
    with pytest.raises(InputError, match="modality differs"):
        SiteRecipe(cohort, 5, Cohort(others, INFO.model_copy(update={"modality": "CT"})))
    with pytest.raises(InputError, match="external cohort is generated"):
        SiteRecipe(Cohort(patients, INFO.model_copy(update={"generated": False})), 5, Cohort(others, INFO))
    with pytest.raises(InputError, match="kind of contrast"):
        SiteRecipe(Cohort(patients, INFO.model_copy(update={"contrast": "unknown"})))


def test_without_scans_a_patient_in_both_cohorts_is_known_by_their_values_and_not_by_a_number_alone():
    def numbered(count, seed):
        patients = enumerate(generated_patients(count, FEATURES, seed), 1)
        return [replace(p, features={}, record=replace(p.record, patient_id=str(n))) for n, p in patients]

    patients = numbered(200, 0)
    cohort, followed_further = Cohort(patients, INFO), replace(patients[0], outcome=Outcome("AR", 140, False))
    assert len(SiteRecipe(cohort, 5, Cohort(numbered(5, 1), INFO)).external) == 5
    with pytest.raises(InputError, match="1 patients are in both cohorts"):
        SiteRecipe(cohort, 5, Cohort([followed_further], INFO))
