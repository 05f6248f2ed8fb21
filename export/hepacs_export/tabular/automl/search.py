"""The search: every setting on the validation folds, and only then the untouched rows."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hepacs.cli.terminal import progress
from hepacs.domain.errors import HepacsError
from hepacs.system.durable import write_durably
from hepacs_export.evaluation.bootstrap import Flags, Floats
from hepacs_export.evaluation.discrimination import auc
from hepacs_export.evaluation.survival import Labels
from hepacs_export.tabular.automl.algorithms import ALGORITHMS, Algorithm
from hepacs_export.tabular.automl.labelled import Labelled, split
from hepacs_export.tabular.bundling import Draft, Provenance, model_input
from hepacs_export.tabular.onnx_export import export_classifier
from hepacs_export.tabular.recalibration import Recalibration
from hepacs_workers.stages.predict.any_table import FAMILY, GRAPH, AnyTableSettings, encode
from hepacs_workers.stages.predict.table_model import Columns


@dataclass(frozen=True)
class Contender:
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
class Search:
    data: Labelled
    columns: Columns
    folds: int
    contenders: list[Contender]
    winner: Contender
    graph: bytes
    refused: list[str]
    """Better contenders whose ONNX did not give their probabilities."""


def search(data: Labelled, folds: int, progress_file: Path | None) -> Search:
    """`progress_file` gets the share that is done, for the console."""
    everything = encode(data.columns, data.cells)
    columns, yes = everything[~data.untouched], data.yes[~data.untouched]
    parts = split(yes, data.people[~data.untouched], folds)
    trials = [(algorithm, setting) for algorithm in ALGORITHMS for setting in algorithm.settings]
    tried: dict[str, list[Floats]] = {}
    for done, (algorithm, setting) in enumerate(progress("Training", trials)):
        if progress_file:
            write_durably(progress_file, json.dumps(done / len(trials)).encode())
        votes = np.zeros(len(yes))
        for part in parts:
            classifier = algorithm.fit(columns[~part], yes[~part], setting)
            votes[part] = classifier.predict_proba(columns[part])[:, 1]
        tried.setdefault(algorithm.name, []).append(votes)
    contenders = [_at_its_best(each, tried[each.name], columns, yes, parts) for each in ALGORITHMS]
    refused = []
    for contender in sorted(contenders, key=lambda each: -round(each.areas.max(), 3)):
        try:
            graph = export_classifier(contender.classifier, columns, contender.algorithm.name)[0]
        except HepacsError as error:
            refused.append(str(error))
        else:
            return Search(data, everything, folds, contenders, contender, graph, refused)
    raise HepacsError(" ".join(refused))


def _at_its_best(
    algorithm: Algorithm, votes: Sequence[Floats], columns: Columns, yes: Flags, parts: Sequence[Flags]
) -> Contender:
    """`votes` are the held-out ones of each setting."""
    areas = np.mean(
        [[auc(Labels.certain(yes[part]), each[part]).value for part in parts] for each in votes], axis=1
    )
    best = int(areas.argmax())
    return Contender(algorithm, areas, votes[best], algorithm.fit(columns, yes, algorithm.settings[best]))


def draft_of_winner(found: Search, provenance: Provenance) -> Draft:
    data = found.data
    labels = data.labels[~data.untouched]
    settings = AnyTableSettings(
        label=data.label,
        positive=data.positive,
        negative=data.negative,
        algorithm=found.winner.title,
        columns=data.columns,
        calibration=Recalibration(found.winner.votes, labels, np.full(len(labels.yes), "")).pooled(),
    )
    name = "-".join([FAMILY, *re.findall("[a-z0-9]+", data.label.lower())])[:60]
    description = f"The probability that {settings.question}, by {settings.algorithm}"
    inputs = [model_input(column.heading, column.scale) for column in data.columns]
    return Draft(FAMILY, name, description, provenance, inputs, settings, {GRAPH: found.graph})
