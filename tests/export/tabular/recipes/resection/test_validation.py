"""That training learns nothing from held-out patients, and that its probabilities mean what they say."""

from dataclasses import replace

import numpy as np
import pytest

from hepacs_export.cohorts.table import Cohort, CohortInfo
from hepacs_export.evaluation.calibration import observed_rate
from hepacs_export.evaluation.discrimination import auc
from hepacs_export.evaluation.survival import FollowUp, Labels
from hepacs_export.tabular.checks import is_above_chance
from hepacs_export.tabular.dataset import Dataset
from hepacs_export.tabular.recipes.resection.architectures import architecture_of
from hepacs_export.tabular.recipes.resection.fitting import Fitter
from hepacs_export.tabular.recipes.resection.site import RADIOMICS_CLINICAL, SiteRecipe
from hepacs_export.tabular.training import cross_validate
from hepacs_export.tabular.voting import balance
from tests.support.cohorts import generated_patients


def dataset(patients, features, seed=0):
    names = [f"original_firstorder_Feature{number}" for number in range(features)]
    return Dataset.of(generated_patients(patients, names, seed), ["afp", "age", "ast", "ggt", *names])


def recipe_of(data, compare=False):
    cohort = Cohort(
        generated_patients(len(data), ["first", "second"]), CohortInfo(generated=True, modality="CT")
    )
    recipe = SiteRecipe(cohort, 3, compare=compare)
    recipe.data, recipe.variants, recipe.refits = data, [RADIOMICS_CLINICAL], False
    return recipe


def test_shuffled_labels_and_980_noise_features_give_an_auc_near_one_half():
    data = dataset(300, 980)
    shuffled = data[np.random.default_rng(0).permutation(300)]
    data = replace(data, follow_up=shuffled.follow_up, operation=shuffled.operation)
    held_out, heads = cross_validate(recipe_of(data))[1], ["AR", "OS-36-any", "RFS-12-any", "RFS-24-any"]
    areas = [auc(data.labels(head), held_out[f"radiomics-clinical {head}"][:, 0]) for head in heads]
    assert [area.value for area in areas] == pytest.approx([0.5] * 4, abs=0.12)
    assert np.mean([area.value for area in areas]) == pytest.approx(0.5, abs=0.05)
    assert not any(map(is_above_chance, areas))


def test_a_held_out_prediction_owes_nothing_to_any_held_out_patients_outcome_or_to_the_others_values():
    recipe = recipe_of(data := dataset(120, 20), compare=True)
    recipe.plan, recipe.comparators = {"heads": ["RFS-24-AR", "RFS-24-NAR"]}, recipe.comparators[:3]
    held = recipe.held_out[0]
    before = recipe.predict(recipe.fit(~held), held)
    values = np.where((held & (held.cumsum() > 1))[:, None], data.low * 50, data.low)
    follow_up = {
        name: FollowUp(np.where(held, 1, f.months), f.event | held) for name, f in data.follow_up.items()
    }
    recipe.data = replace(data, low=values, high=values, follow_up=follow_up)
    after = recipe.predict(recipe.fit(~held), held)
    assert {name.split(" ")[1] for name in before} >= {"RFS-24-AR", "GBDT", "Random", "XGBoost"}
    for name in before:
        assert np.array_equal(before[name][0], after[name][0]) and not np.array_equal(
            before[name], after[name]
        )


def test_probabilities_are_calibrated_after_smote():
    fresh, head = dataset(1500, 3, seed=1), "RFS-6-any"
    ensemble = Fitter(dataset(700, 3), [head]).fit("RFS", RADIOMICS_CLINICAL, architecture_of("RFS"))
    probability, labels = ensemble.predict(fresh)[head][:, 0], fresh.labels(head)
    assert observed_rate(labels).value < 0.3
    for half in (probability < np.median(probability), probability >= np.median(probability)):
        assert probability[half].mean() == pytest.approx(observed_rate(labels[half]).value, abs=0.06)


@pytest.mark.parametrize("shareable", [False, True])
def test_a_shareable_svm_holds_no_patients_row(shareable):
    columns = np.random.default_rng(0).normal(size=(300, 3)).astype(np.float32)
    balanced = balance(columns, Labels.certain(columns[:, 0] > 0.5), np.full(300, ""))
    fitted = architecture_of("OS", shareable).members[1].fit(balanced, 0.1)
    vectors = fitted.calibrated_classifiers_[0].estimator.support_vectors_
    assert (np.abs(vectors[:, None] - columns).max(axis=2).min() > 1e-3) == shareable
