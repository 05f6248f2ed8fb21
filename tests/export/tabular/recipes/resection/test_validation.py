"""That training learns nothing from held-out patients, and that its probabilities mean what they say."""

from dataclasses import replace

import numpy as np
import pytest

from hepacs_export.cohorts.table import Cohort, CohortInfo
from hepacs_export.evaluation.calibration import observed_rate
from hepacs_export.evaluation.discrimination import auc
from hepacs_export.evaluation.survival import FollowUp, Labels
from hepacs_export.tabular.dataset import Dataset
from hepacs_export.tabular.recipes.resection.architectures import architecture_of
from hepacs_export.tabular.recipes.resection.fitting import Fitter
from hepacs_export.tabular.recipes.resection.site import RADIOMICS_CLINICAL, SiteRecipe, beats_chance
from hepacs_export.tabular.training import cross_validate
from hepacs_export.tabular.voting import balance
from tests.support.cohorts import generated_patients


def dataset(patients, features, seed=0):
    names = [f"original_firstorder_Feature{number}" for number in range(features)]
    return Dataset.of(generated_patients(patients, names, seed), ["afp", "age", "ast", "ggt", *names])


def recipe_of(data, heads, folds, compare=False):
    cohort = Cohort(
        generated_patients(len(data), ["first", "second"]), CohortInfo(generated=True, modality="CT")
    )
    recipe = SiteRecipe(cohort, folds, compare=compare)
    recipe.data, recipe.heads, recipe.variants = data, heads, [RADIOMICS_CLINICAL]
    recipe.comparators = recipe.comparators[:3]
    return recipe


def test_shuffled_labels_and_980_noise_features_give_an_auc_near_one_half():
    data = dataset(300, 980)
    shuffled = data[np.random.default_rng(0).permutation(300)]
    data = replace(data, follow_up=shuffled.follow_up, operation=shuffled.operation)
    heads = ["AR", "OS-36-NAR", "RFS-12-AR", "RFS-24-NAR"]
    held_out = cross_validate(recipe_of(data, heads, 3))[1]
    found = {head: auc(data.labels(head), held_out[f"radiomics-clinical {head}"][:, 0]) for head in heads}
    areas = [area.value for area in found.values()]
    assert areas == pytest.approx([0.5] * 4, abs=0.12)
    assert np.mean(areas) == pytest.approx(0.5, abs=0.05)
    assert not any(beats_chance({head: found[head]}) for head in heads)


def test_a_held_out_prediction_owes_nothing_to_any_held_out_patients_outcome_or_to_the_others_values():
    data, held = dataset(200, 20), np.arange(200) < 30
    others = held & (np.arange(200) > 0)
    values = np.where(others[:, None], data.low * 50, data.low)
    follow_up = {
        name: FollowUp(np.where(held, 1, f.months), f.event | held) for name, f in data.follow_up.items()
    }
    changed = replace(data, low=values, high=values, follow_up=follow_up)
    recipes = [recipe_of(each, ["RFS-24-any"], 2, compare=True) for each in (data, changed)]
    before, after = (recipe.predict(recipe.fit(~held), held) for recipe in recipes)
    assert [name.split(" ", 1)[1].rpartition(" ")[0] for name in before] == [
        "",
        "GBDT",
        "Random forest",
        "XGBoost",
    ]
    for name in before:
        assert np.array_equal(before[name][0], after[name][0]) and not np.array_equal(
            before[name], after[name]
        )


def test_probabilities_are_calibrated_after_smote():
    fresh, head = dataset(1500, 3, seed=1), "RFS-6-any"
    ensemble = Fitter(dataset(700, 3), [head]).fit(head, RADIOMICS_CLINICAL, architecture_of(head))
    probability = ensemble.predict(fresh)[:, 0]
    labels = fresh.labels("RFS-6-any")
    assert observed_rate(labels).value < 0.3
    for half in (probability < np.median(probability), probability >= np.median(probability)):
        assert probability[half].mean() == pytest.approx(observed_rate(labels[half]).value, abs=0.06)


@pytest.mark.parametrize("shareable", [False, True])
def test_a_shareable_svm_holds_no_patients_row(shareable):
    columns = np.random.default_rng(0).normal(size=(300, 3)).astype(np.float32)
    balanced = balance(columns, Labels.certain(columns[:, 0] > 0.5), np.full(300, ""))
    fitted = architecture_of("OS-36-any", shareable).members[1].fit(balanced, 0.1)
    vectors = fitted.calibrated_classifiers_[0].estimator.support_vectors_
    assert (np.abs(vectors[:, None] - columns).max(axis=2).min() > 1e-3) == shareable
