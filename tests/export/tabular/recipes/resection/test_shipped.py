import numpy as np
import pytest

from hepacs.domain.errors import InputError
from hepacs.models.registry import Registry
from hepacs_export.cohorts.public import RESECTION_COHORTS, read_public_cohorts
from hepacs_export.evaluation.discrimination import concordance
from hepacs_export.tabular.dataset import Dataset
from hepacs_export.tabular.recipes.resection.baselines import banded_cox
from hepacs_export.tabular.recipes.resection.shipped import VARIANTS, ShippedRecipe
from hepacs_workers.stages.predict.table_model import TableModel

INPUTS = VARIANTS[-1].fixed


@pytest.fixture(scope="module")
def cohort(real_data):
    return read_public_cohorts(real_data / "clinical", RESECTION_COHORTS)


@pytest.mark.parametrize(
    ("name", "size", "deaths", "published_c"),
    [
        ("Gao", 159, 56, 0.669),
        ("GSE14520", 242, 96, 0.636),
        ("asaur", 227, 97, 0.643),
        ("Mengchao", 108, 49, 0.610),
    ],
)
def test_the_baseline_agrees_with_an_independent_analysis_of_the_whole_cohorts(
    cohort, name, size, deaths, published_c
):
    data = Dataset.of(cohort.patients, INPUTS)
    rows = data.centre == name
    follow_up = data.follow_up["OS"][rows]
    assert (rows.sum(), follow_up.event.sum()) == (size, deaths)
    assert concordance(follow_up, banded_cox(data, INPUTS, "OS", rows)) == pytest.approx(
        published_c, abs=0.001
    )


def test_the_training_code_still_gives_the_shipped_models(cohort):
    recipe, variant = ShippedRecipe(cohort), VARIANTS[1]
    recipe.variants, data = [variant], recipe.data
    heads = {"OS-36-any": "deepsplr", "RFS-24-any": "deeprplr"}
    trained = recipe.fit(np.ones(len(data), dtype=bool))
    given = data.with_columns(variant.fixed)
    for head, name in heads.items():
        shipped = TableModel(Registry().find(f"{name}-{variant.name}"))
        from_onnx = shipped.run(head, shipped.scaling.apply(given.low, given.high))
        # Another processor's arithmetic moves a network a little.
        assert np.abs(from_onnx - trained[variant.name][head].predict(data)).mean() < 0.01


def test_nothing_shipped_is_worse_than_the_baseline_and_each_has_its_card():
    bundles = Registry().active("resection")
    assert len(bundles) == 2 * len(VARIANTS)
    for bundle in bundles:
        bundle.verify()
        performance, card = bundle.manifest.performance, bundle.read("CARD.md").decode()
        assert performance["gain_over_baseline"]["value"] >= 0
        assert performance["onnx_largest_gap"] < 1e-5
        assert all(source.citation in card for source in bundle.manifest.training_data)


def test_a_cohort_saved_by_another_program_keeps_its_events_or_is_refused(tmp_path):
    (asaur,) = (cohort for cohort in RESECTION_COHORTS if cohort.name == "asaur")
    headings = "OS,Death,RFS,Recurrence,Age,Gender,Cirrhosis,Tumorsize,Tumormultiplicity,AFP,\n"
    (tmp_path / asaur.file).write_text(headings + "20.0,1.0,10.5,1.0,50.0,1.0,0.0,2.0,1.0,2.0,\n")
    (patient,) = read_public_cohorts(tmp_path, [asaur]).patients
    assert (patient.outcome.overall, patient.outcome.recurrence_free) == ((20, True), (10.5, True))
    (tmp_path / asaur.file).write_text(headings + "20,TRUE,10.5,1,50,1,0,2,1,2,\n")
    with pytest.raises(InputError, match="not the table of asaur: 'TRUE'"):
        read_public_cohorts(tmp_path, [asaur])


def test_a_folder_without_the_cohorts_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no resection_gao2019"):
        read_public_cohorts(tmp_path, RESECTION_COHORTS)
