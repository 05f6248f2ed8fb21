import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from hepacs.domain.errors import HepacsError
from hepacs_export.tabular.onnx_export import export_classifier, export_vote
from hepacs_workers.stages.predict.table_model import open_session, run_classifier

RANDOM = np.random.default_rng(0)
COLUMNS = (RANDOM.normal(size=(200, 3)) * [1e-3, 1, 1e6]).astype(np.float32)
YES = (RANDOM.random(200) < 0.4).astype(int)


def test_a_deep_tree_agrees_at_its_thresholds_over_nine_orders_of_magnitude():
    trees = {
        f"tree {seed}": DecisionTreeClassifier(max_features=1, random_state=seed).fit(COLUMNS, YES)
        for seed in (0, 1)
    }
    onnx, gap = export_vote(trees, COLUMNS)
    fresh = COLUMNS * np.float32(1.01)
    expected = np.mean([tree.predict_proba(fresh) for tree in trees.values()], axis=0)
    assert gap < 1e-6
    assert run_classifier(open_session(onnx), fresh) == pytest.approx(expected, abs=1e-6)


def test_a_member_that_disagrees_is_refused_even_where_the_vote_would_hide_it():
    members = {name: LogisticRegression().fit(COLUMNS[:, [1]], YES) for name in ("first", "second")}
    for member, shift in zip(members.values(), (3e-5, -3e-5), strict=True):
        member.predict_proba = lambda rows, true=member.predict_proba, shift=shift: true(rows) + shift
    with pytest.raises(HepacsError, match="export of the first differs"):
        export_vote(members, COLUMNS[:, [1]])


def test_an_svms_margins_are_not_taken_for_probabilities():
    with pytest.raises(HepacsError, match="not probabilities"):
        export_classifier(SVC().fit(COLUMNS[:, [1]], YES), COLUMNS[:, [1]], "SVM")
