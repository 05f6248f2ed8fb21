"""The search: every setting of every algorithm on the validation folds."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hepacs.domain.errors import HepacsError
from hepacs.system.durable import write_durably
from hepacs_export.evaluation.bootstrap import Flags, Floats
from hepacs_export.evaluation.discrimination import auc
from hepacs_export.evaluation.survival import Labels
from hepacs_export.tabular.onnx_export import export_classifier
from hepacs_export.tabular.recipes.automl.algorithms import ALGORITHMS, Algorithm
from hepacs_export.tabular.recipes.automl.labelled import Labelled, split
from hepacs_workers.stages.predict.any_table import encode
from hepacs_workers.stages.predict.table_model import Columns


@dataclass(frozen=True)
class TunedAlgorithm:
    """An algorithm at its best setting, fitted to all but the untouched rows."""

    algorithm: Algorithm
    areas: Floats
    """The mean validation AUC of each of its settings."""
    votes: Floats
    """The best setting's, for each row from the fold that did not see it."""
    classifier: Any

    @property
    def title(self) -> str:
        setting = self.algorithm.describe(self.algorithm.settings[int(self.areas.argmax())])
        return f"{self.algorithm.name} ({setting})" if setting else self.algorithm.name


@dataclass(frozen=True)
class SearchOutcome:
    folds: int
    candidates: list[TunedAlgorithm]
    winner: TunedAlgorithm
    graph: bytes
    refused: list[str]
    """Better candidates whose ONNX did not give their probabilities."""


def search(data: Labelled, rows: Flags, folds: int, progress_file: Path | None) -> SearchOutcome:
    """Among `rows` alone. `progress_file` gets the share that is done, for the console."""
    columns, yes = encode(data.columns, [own[rows] for own in data.cells]), data.yes[rows]
    parts = split(yes, data.people[rows], folds)
    trials = [(algorithm, setting) for algorithm in ALGORITHMS for setting in algorithm.settings]
    tried: dict[str, list[Floats]] = {}
    for done, (algorithm, setting) in enumerate(trials):
        if progress_file:
            write_durably(progress_file, json.dumps(done / len(trials)).encode())
        votes = np.zeros(len(yes))
        for part in parts:
            classifier = algorithm.fit(columns[~part], yes[~part], setting)
            votes[part] = classifier.predict_proba(columns[part])[:, 1]
        tried.setdefault(algorithm.name, []).append(votes)
    candidates = [_at_its_best(each, tried[each.name], columns, yes, parts) for each in ALGORITHMS]
    refused = []
    for candidate in sorted(candidates, key=lambda each: -round(each.areas.max(), 3)):
        try:
            graph = export_classifier(candidate.classifier, columns, candidate.algorithm.name)[0]
        except HepacsError as error:
            refused.append(str(error))
        else:
            return SearchOutcome(folds, candidates, candidate, graph, refused)
    raise HepacsError(" ".join(refused))


def _at_its_best(
    algorithm: Algorithm, votes: Sequence[Floats], columns: Columns, yes: Flags, parts: Sequence[Flags]
) -> TunedAlgorithm:
    """`votes` are the held-out ones of each setting."""
    areas = np.mean(
        [[auc(Labels.certain(yes[part]), each[part]).value for part in parts] for each in votes], axis=1
    )
    best = int(areas.argmax())
    return TunedAlgorithm(
        algorithm, areas, votes[best], algorithm.fit(columns, yes, algorithm.settings[best])
    )
