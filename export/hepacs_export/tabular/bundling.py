"""From ONNX graphs and their settings to a bundle that a worker can run."""

import datetime as dt
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hepacs.cli.terminal import print_table, printable
from hepacs.clinical.vocabulary import VARIABLES
from hepacs.domain.evidence import Evidence
from hepacs.domain.result import Value
from hepacs.models.bundle import Bundle, Manifest, ModelInput, TrainingData
from hepacs_export.cohorts.public import PublicCohort
from hepacs_export.cohorts.table import CohortInfo
from hepacs_export.evaluation.report import Report
from hepacs_export.tabular.card import Measured, card_text
from hepacs_export.tabular.dataset import Dataset
from hepacs_export.tabular.figures import Figures
from hepacs_workers.stages.predict.scaling import ColumnScale, Scaling
from hepacs_workers.stages.predict.table_model import Head, TableSettings, unit_of

_LIBRARIES = ("hepacs", "numpy", "scikit-learn", "imbalanced-learn", "skl2onnx", "onnx")
_PUBLIC_VERSION = "1"


@dataclass(frozen=True)
class Provenance:
    """What all the bundles of one training share."""

    version: str
    evidence: Evidence
    licence: str
    training_data: list[TrainingData]
    info: CohortInfo
    limits: Sequence[str]

    @classmethod
    def site(cls, info: CohortInfo, patients: int, limits: Sequence[str]) -> "Provenance":
        name = "A generated cohort" if info.generated else "The site's own cohort"
        source = TrainingData(name=name, citation="unpublished", licence="the site's own", patients=patients)
        now = dt.datetime.now(dt.UTC).strftime("%Y%m%d.%H%M%S")
        evidence = Evidence.SIMULATED if info.generated else Evidence.SITE
        return cls(now, evidence, source.licence, [source], info, limits)

    @classmethod
    def public(cls, data: Dataset, cohorts: Sequence[PublicCohort], limits: Sequence[str]) -> "Provenance":
        sources = [
            TrainingData(
                name=each.name,
                citation=each.citation,
                licence=each.licence,
                patients=int((data.centre == each.name).sum()),
            )
            for each in cohorts
        ]
        info = CohortInfo(generated=False)
        return cls(_PUBLIC_VERSION, Evidence.PUBLIC_DATA, "Apache-2.0", sources, info, limits)


@dataclass(frozen=True)
class Draft:
    """A bundle that has as yet no figures and no card."""

    family: str
    name: str
    description: str
    provenance: Provenance
    inputs: list[ModelInput]
    settings: Value
    graphs: Mapping[str, bytes]
    """By the name of the file, without `.onnx`."""
    radiomics_settings: dict[str, Any] | None = None

    @classmethod
    def of_heads(
        cls,
        family: str,
        name: str,
        description: str,
        provenance: Provenance,
        scaling: Scaling,
        heads: dict[str, Head],
        graphs: Mapping[str, bytes],
        **others: Any,
    ) -> "Draft":
        """With the scaling of just the inputs that the heads use, and the kind of scan if any is radiomic."""
        used = {each for head in heads.values() for each in head.inputs}
        modality, contrast = provenance.info.kind_of_scan if used - VARIABLES.keys() else (None, None)
        scales = {each: scaling.column(at) for at, each in enumerate(scaling.names) if each in used}
        settings = TableSettings(modality=modality, contrast=contrast, scaling=scales, heads=heads, **others)
        inputs = [model_input(each, scale, unit_of(each)) for each, scale in scales.items()]
        radiomics = provenance.info.radiomics_settings if modality else None
        return cls(family, name, description, provenance, inputs, settings, graphs, radiomics)

    @contextmanager
    def on_trial(self) -> Iterator[Bundle]:
        """For measuring the model as a worker will run it."""
        with tempfile.TemporaryDirectory() as folder:
            yield self._seal(Path(folder), self._manifest({}))

    def write_if_better(self, root: Path, figures: Figures, method: str, report: Report) -> list[Bundle]:
        """Print the figures, and write it if it beats chance. One for every site must beat its baseline."""
        print_table(figures.header, figures.rows)
        print(printable(figures.gain_sentence), end="\n\n")
        beats_baseline = figures.gain and figures.gain.lower > 0
        if figures.beats_chance and (beats_baseline or self.provenance.evidence is not Evidence.PUBLIC_DATA):
            gain = {"baseline": figures.baseline, "gain": figures.gain and figures.gain.as_json()}
            method = f"{method} {figures.gain_sentence}"
            return [
                self.write(root, Measured(figures.for_manifest | gain, method, figures.header, figures.rows))
            ]
        refuse(self.name, "its baseline" if figures.beats_chance else "chance", report)
        return []

    def write(self, root: Path, measured: Measured, structure: Sequence[str] = ()) -> Bundle:
        manifest, folder = self._manifest(measured.figures), root / self.name
        folder.mkdir(parents=True)
        card = card_text(manifest, measured, self.provenance.limits, structure)
        (folder / "CARD.md").write_text(card, encoding="utf-8")
        return self._seal(folder, manifest)

    def _seal(self, folder: Path, manifest: Manifest) -> Bundle:
        for name, graph in self.graphs.items():
            (folder / f"{name}.onnx").write_bytes(graph)
        return Bundle.seal(folder, manifest)

    def _manifest(self, performance: dict[str, Any]) -> Manifest:
        provenance = self.provenance
        return Manifest(
            family=self.family,
            name=self.name,
            version=provenance.version,
            description=self.description,
            evidence=provenance.evidence,
            licence=provenance.licence,
            training_data=provenance.training_data,
            inputs=self.inputs,
            radiomics_settings=self.radiomics_settings,
            settings=self.settings.model_dump(mode="json"),
            performance=performance,
            libraries={library: version(library) for library in _LIBRARIES},
        )


def refuse(name: str, rival: str, report: Report) -> None:
    report.warning(text := f"Not written: {name} was not shown to be better than {rival}.")
    print(text)


def model_input(name: str, scale: ColumnScale | None, unit: str = "") -> ModelInput:
    low, high = (scale.quantiles[0], scale.quantiles[-1]) if scale else (None, None)
    return ModelInput(name=name, unit=unit, low=low, high=high)
