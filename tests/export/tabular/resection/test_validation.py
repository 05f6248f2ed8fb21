"""That training learns nothing from held-out patients, and that its probabilities mean what they say."""

from dataclasses import replace

import numpy as np
import pytest

from hepacs_export.evaluation.calibration import observed_rate
from hepacs_export.evaluation.discrimination import auc
from hepacs_export.evaluation.survival import FollowUp, Labels
from hepacs_export.tabular.dataset import Dataset, stratified_folds
from hepacs_export.tabular.resection.architectures import architecture_of, comparators
from hepacs_export.tabular.resection.balancing import balance
from hepacs_export.tabular.resection.site_training import RADIOMICS_CLINICAL, beats_chance
from hepacs_export.tabular.resection.validation import Plan, train
from tests.support.cohorts import generated_patients


def dataset(patients, features, seed=0):
    names = [f"original_firstorder_Feature{number}" for number in range(features)]
    return Dataset.of(generated_patients(patients, names, seed), ["afp", "age", "ast", "ggt", *names])


def test_shuffled_labels_and_980_noise_features_give_an_auc_near_one_half():
    data = dataset(300, 980)
    shuffled = data[np.random.default_rng(0).permutation(300)]
    data = replace(data, follow_up=shuffled.follow_up, operation=shuffled.operation)
    heads = ["AR", "OS-36-NAR", "RFS-12-AR", "RFS-24-NAR"]
    folds = stratified_folds([data.labels(head).yes for head in heads], 3)
    held_out = train(data, Plan(heads, [RADIOMICS_CLINICAL], processes=1), folds).held_out[
        RADIOMICS_CLINICAL.name
    ]
    areas = [auc(data.labels(head), held_out[head][:, 0]).value for head in heads]
    assert areas == pytest.approx([0.5] * 4, abs=0.12)
    assert np.mean(areas) == pytest.approx(0.5, abs=0.05)
    assert not any(beats_chance(data, [head], held_out) for head in heads)


def test_a_held_out_prediction_owes_nothing_to_any_held_out_patients_outcome_or_to_the_others_values():
    data, held = dataset(150, 20), np.arange(150) < 30
    others = held & (np.arange(150) > 0)
    values = np.where(others[:, None], data.low * 50, data.low)
    follow_up = {
        name: FollowUp(np.where(held, 1, f.months), f.event | held) for name, f in data.follow_up.items()
    }
    changed = replace(data, low=values, high=values, follow_up=follow_up)
    plan = Plan(["RFS-24-any"], [RADIOMICS_CLINICAL], comparators(), processes=1)
    before, after = (train(each, plan, [held]) for each in (data, changed))
    name, head = RADIOMICS_CLINICAL.name, plan.heads[0]
    assert np.array_equal(before.held_out[name][head][0], after.held_out[name][head][0])
    assert list(before.comparators[name]) == ["GBDT", "Random forest", "XGBoost"]
    for rival, predictions in before.comparators[name].items():
        assert np.array_equal(predictions[head][0], after.comparators[name][rival][head][0])
    assert not np.array_equal(before.predict(name, data)[head], after.predict(name, data)[head])


def test_probabilities_are_calibrated_after_smote():
    plan = Plan(["RFS-6-any"], [RADIOMICS_CLINICAL], processes=1)
    fresh = dataset(1500, 3, seed=1)
    probability = train(dataset(700, 3), plan, []).predict(RADIOMICS_CLINICAL.name, fresh)["RFS-6-any"][:, 0]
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
