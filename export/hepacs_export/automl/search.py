"""The search: every setting on the validation folds, and only then the untouched rows."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hepacs.bundle import Bundle, Manifest, ModelInput
from hepacs.errors import HepacsError
from hepacs_export.automl.algorithms import ALGORITHMS, Algorithm
from hepacs_export.automl.labelled import Labelled, split
from hepacs_export.evaluation.bootstrap import Floats
from hepacs_export.evaluation.discrimination import auc
from hepacs_export.evaluation.survival import Labels
from hepacs_export.outcomes.bundling import Provenance, library_versions
from hepacs_export.outcomes.onnx_export import export_classifier
from hepacs_export.outcomes.recalibration import Recalibration
from hepacs_export.outcomes.validation import Track
from hepacs_workers.prediction.any_table import FAMILY, GRAPH, AnyTableSettings, encode
from hepacs_workers.prediction.table_model import Columns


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
        return self.algorithm.name + f" ({setting})" * bool(setting)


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


def search(data: Labelled, folds: int, track: Track) -> Search:
    everything = encode(data.columns, data.cells)
    columns, yes = everything[~data.untouched], data.yes[~data.untouched]
    parts = split(yes, data.people[~data.untouched], folds)
    trials = [(algorithm, setting) for algorithm in ALGORITHMS for setting in algorithm.settings]
    tried: dict[str, list[Floats]] = {}
    contenders = []
    for algorithm, setting in track(trials, len(trials)):
        votes = np.zeros(len(yes))
        for part in parts:
            votes[part] = algorithm.fit(columns[~part], yes[~part], setting).predict_proba(columns[part])[
                :, 1
            ]
        (own := tried.setdefault(algorithm.name, [])).append(votes)
        if setting == algorithm.settings[-1]:
            areas = np.array(
                [np.mean([auc(Labels.certain(yes[p]), each[p]).value for p in parts]) for each in own]
            )
            classifier = algorithm.fit(columns, yes, algorithm.settings[int(areas.argmax())])
            contenders.append(Contender(algorithm, areas, own[int(areas.argmax())], classifier))
    refused = []
    for contender in sorted(contenders, key=lambda each: -round(each.areas.max(), 3)):
        try:
            graph = export_classifier(contender.classifier, columns, contender.algorithm.name)[0]
        except HepacsError as error:
            refused.append(str(error))
        else:
            return Search(data, everything, folds, contenders, contender, graph, refused)
    raise HepacsError(" ".join(refused))


def draft(found: Search, provenance: Provenance, folder: Path) -> Bundle:
    """The winner as a bundle, as yet with no figures and no card."""
    data = found.data
    labels = Labels.certain(data.yes[~data.untouched])
    settings = AnyTableSettings(
        label=data.label,
        positive=data.positive,
        negative=data.negative,
        algorithm=found.winner.title,
        columns=data.columns,
        calibration=Recalibration(found.winner.votes, labels, np.full(len(labels.yes), "")).pooled(),
    )
    inputs = [
        ModelInput(
            name=each.heading,
            low=each.scale and each.scale.quantiles[0],
            high=each.scale and each.scale.quantiles[-1],
        )
        for each in data.columns
    ]
    manifest = Manifest(
        family=FAMILY,
        name="-".join([FAMILY, *re.findall("[a-z0-9]+", data.label.lower())])[:60],
        version=provenance.version,
        description=f"The probability that {settings.question}, by {settings.algorithm}",
        evidence=provenance.evidence,
        licence=provenance.licence,
        training_data=provenance.training_data,
        inputs=inputs,
        settings=settings.model_dump(mode="json"),
        libraries=library_versions(),
    )
    (folder / GRAPH).write_bytes(found.graph)
    return Bundle.seal(folder, manifest)
