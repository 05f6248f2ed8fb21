"""Which cohorts are refused before any training."""

from dataclasses import replace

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
    with pytest.raises(
        InputError, match=r"(?s)needs 15 of each.*1-year RFS after AR: \d+ with.*about \d{3} patients"
    ):
        SiteRecipe(Cohort(generated_patients(50, FEATURES), INFO))


def test_a_cohort_of_one_operation_is_refused():
    patients = [
        patient for patient in generated_patients(200, FEATURES) if patient.outcome.operation == "NAR"
    ]
    with pytest.raises(InputError, match="AR or NAR: 0 AR"):
        SiteRecipe(Cohort(patients, INFO))


def test_patients_whom_no_model_would_be_used_for_are_left_out_and_counted():
    patients = generated_patients(200, FEATURES)
    patients[0] = replace(patients[0], record=record(metastasis="yes"))
    patients[1] = replace(patients[1], outcome=Outcome())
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
    assert recipe.left_out == {"extrahepatic metastasis": 1, "the kind of operation is not recorded": 1}
    assert {"alt", "hepatitis_c"} <= set(recipe.unused_columns)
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
