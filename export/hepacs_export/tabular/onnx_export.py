"""From scikit-learn to ONNX, refused unless both give the same probabilities."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import FloatTensorType
from sklearn.ensemble import VotingClassifier

from hepacs.domain.errors import HepacsError
from hepacs_workers.stages.predict.table_model import Columns, open_session, run_classifier

PARITY_TOLERANCE = 1e-5
_OPSETS = {"": 17, "ai.onnx.ml": 3}


def export_vote(
    members: Mapping[str, Any], columns: Columns, weights: Sequence[float] | None = None
) -> tuple[bytes, float]:
    """The soft vote of fitted members as one graph, and the largest gap of it or of any member alone."""
    shares = None if weights is None else np.divide(weights, sum(weights))
    vote = VotingClassifier(list(members.items()), voting="soft", weights=shares, flatten_transform=False)
    vote.estimators_, vote.classes_ = list(members.values()), np.array([0, 1])
    trees = [member.tree_ for member in members.values() if hasattr(member, "tree_")]
    rows = with_splits(trees, columns)
    gaps = [export_classifier(member, rows, name)[1] for name, member in members.items()]
    onnx, gap = export_classifier(vote, rows, "vote")
    return onnx, max(gap, *gaps)


def export_classifier(classifier: Any, rows: Columns, name: str) -> tuple[bytes, float]:
    """The graph, and the largest gap between its probabilities and scikit-learn's on `rows`."""
    with warnings.catch_warnings():
        # The converter reads attributes of an SVM that scikit-learn has deprecated.
        warnings.simplefilter("ignore", FutureWarning)
        graph = convert_sklearn(
            classifier,
            "classifier",
            [("columns", FloatTensorType([None, rows.shape[1]]))],
            options={id(classifier): {"zipmap": False}},
            target_opset=_OPSETS,
        )
    graph.opset_import.sort(key=lambda opset: opset.domain)
    onnx = graph.SerializeToString()
    return onnx, _parity(onnx, rows, lambda: classifier.predict_proba(rows), name)


def checked_graph(
    nodes: Sequence[Any], constants: Mapping[str, Any], rows: Columns, expected: Any, name: str
) -> bytes:
    """A graph from its nodes, which take "columns" to "probabilities" and perhaps to "factors"."""
    made = {output for node in nodes for output in node.output}
    graph = helper.make_graph(
        nodes,
        name,
        [helper.make_tensor_value_info("columns", TensorProto.FLOAT, [None, rows.shape[1]])],
        [
            helper.make_tensor_value_info(output, TensorProto.FLOAT, [None, None])
            for output in ("probabilities", "factors")
            if output in made
        ],
        [numpy_helper.from_array(value, key) for key, value in constants.items()],
    )
    opsets = [helper.make_opsetid(*each) for each in _OPSETS.items()]
    onnx: bytes = helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
    _parity(onnx, rows, lambda: expected, name)
    return onnx


def _parity(onnx: bytes, rows: Columns, expected: Callable[[], Any], name: str) -> float:
    """The graph runs first, so that one which gives no probabilities is refused for that."""
    gap = float(np.abs(run_classifier(open_session(onnx), rows) - expected()).max())
    if not gap <= PARITY_TOLERANCE:
        raise HepacsError(
            f"The ONNX export of the {name} differs from scikit-learn by {gap:.1e}, so it is refused."
        )
    return gap


def with_splits(trees: Sequence[Any], columns: Columns) -> Columns:
    """The patients, and for each split one who reaches it, moved onto it and one float32 to each side."""
    columns = np.ascontiguousarray(columns)
    probes = [columns]
    for tree in trees:
        nodes = np.flatnonzero(tree.feature >= 0)
        rows = np.repeat(columns[tree.decision_path(columns).toarray()[:, nodes].argmax(axis=0)], 3, axis=0)
        threshold = tree.threshold[nodes].astype(np.float32)
        nearby = np.c_[np.nextafter(threshold, -np.inf), threshold, np.nextafter(threshold, np.inf)]
        rows[np.arange(len(rows)), np.repeat(tree.feature[nodes], 3)] = nearby.ravel()
        probes.append(rows)
    return np.concatenate(probes)
