"""From ONNX graphs and their settings to a bundle that a worker can run, with its card."""

import datetime as dt
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hepacs.clinical.vocabulary import VARIABLES
from hepacs.domain.evidence import Evidence
from hepacs.domain.result import DISCLAIMER, Value
from hepacs.models.bundle import Bundle, Manifest, ModelInput, TrainingData
from hepacs.report import rounding, wording
from hepacs_export.cohorts.table import Cohort, CohortInfo
from hepacs_export.evaluation.bootstrap import Interval
from hepacs_workers.stages.predict.scaling import ColumnScale, Scaling
from hepacs_workers.stages.predict.table_model import Head, TableSettings, label_of, unit_of

_LIBRARIES = ("hepacs", "numpy", "scikit-learn", "statsmodels", "imbalanced-learn", "skl2onnx", "onnx")
_PUBLIC_VERSION = "2"


@dataclass(frozen=True)
class Origin:
    """What all the bundles of one training share."""

    version: str
    evidence: Evidence
    licence: str
    training_data: list[TrainingData]
    info: CohortInfo
    limits: Sequence[str]

    @classmethod
    def of(cls, cohort: Cohort, centres: Sequence[str], limits: Sequence[str]) -> "Origin":
        """`centres` has the centre of each patient who is trained on."""
        info = cohort.info
        if cohort.published:
            sources = [s.model_copy(update={"patients": centres.count(s.name)}) for s in cohort.published]
            return cls(_PUBLIC_VERSION, Evidence.PUBLIC_DATA, "Apache-2.0", sources, info, limits)
        name, licence = "A generated cohort" if info.generated else "The site's own cohort", "the site's own"
        source = TrainingData(name=name, citation="unpublished", licence=licence, patients=len(centres))
        now = dt.datetime.now(dt.UTC).strftime("%Y%m%d.%H%M%S")
        return cls(
            now, Evidence.SIMULATED if info.generated else Evidence.SITE, licence, [source], info, limits
        )


@dataclass(frozen=True)
class Figures:
    """How a model did on patients that it had not seen: as a table for its card, and for its manifest."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    performance: dict[str, Any]
    beats_chance: bool
    baseline: str = ""
    gain: Interval | None = None
    """Over the baseline. None if the cohort cannot give one."""
    set_aside: str = ""
    """Why the bundle must not come into use unless somebody asks for it by name."""

    @property
    def gain_sentence(self) -> str:
        if self.gain is None:
            return self.baseline and f"The cohort cannot give its baseline, {self.baseline}."
        return f"Gain over the baseline, {self.baseline}: {self.gain:+.3f}."

    def as_json(self) -> dict[str, Any]:
        gain = {"baseline": self.baseline, "gain": self.gain and self.gain.as_json()}
        return self.performance | (gain if self.baseline else {})


@dataclass(frozen=True)
class BundleDraft:
    """A bundle that has as yet no figures and no card."""

    family: str
    name: str
    description: str
    origin: Origin
    inputs: list[ModelInput]
    settings: Value
    graphs: Mapping[str, bytes]
    """By the name of the file, without `.onnx`."""
    radiomics_settings: dict[str, Any] | None = None
    structure: Sequence[str] = ()
    """Markdown for the card, on what the model is made of."""
    checked: Mapping[str, float] = field(default_factory=dict)
    """What the export measured, for the manifest."""

    @classmethod
    def of_heads(
        cls,
        family: str,
        name: str,
        description: str,
        origin: Origin,
        scaling: Scaling,
        heads: dict[str, Head],
        graphs: Mapping[str, bytes],
        **others: Any,
    ) -> "BundleDraft":
        """With the scaling of just the inputs that the heads use, and the kind of scan if any is radiomic."""
        used = {each for head in heads.values() for each in head.inputs}
        modality, contrast = origin.info.kind_of_scan if used - VARIABLES.keys() else (None, None)
        scales = {each: scaling.column(at) for at, each in enumerate(scaling.names) if each in used}
        settings = TableSettings(modality=modality, contrast=contrast, scaling=scales, heads=heads, **others)
        inputs = [model_input(each, scale, unit_of(each)) for each, scale in scales.items()]
        radiomics = origin.info.radiomics_settings if modality else None
        return cls(family, name, description, origin, inputs, settings, graphs, radiomics)

    @contextmanager
    def on_trial(self) -> Iterator[Bundle]:
        """For measuring the model as a worker will run it."""
        with tempfile.TemporaryDirectory() as folder:
            yield self._seal(Path(folder), self._manifest({}))

    def write(self, root: Path, figures: Figures, method: str) -> Bundle:
        manifest, folder = self._manifest(figures.as_json() | dict(self.checked)), root / self.name
        folder.mkdir(parents=True)
        inputs = [(label_of(each.name), each.unit, _range(each)) for each in self.inputs]
        sources = [(s.name, str(s.patients), s.citation, s.licence) for s in manifest.training_data]
        card = [
            f"# {manifest.name} {manifest.version}",
            f"{manifest.description}. Evidence: {wording.evidence(manifest.evidence)}.",
            f"{DISCLAIMER} Licence of the weights: {manifest.licence}.",
            "## Inputs",
            markdown_table(("Input", "Unit", "Range in training"), inputs),
            *self.structure,
            "## Measured",
            f"{method} {figures.gain_sentence} {figures.set_aside}".strip(),
            markdown_table(figures.header, figures.rows),
            "## Training data",
            markdown_table(("Cohort", "Patients used", "Source", "Licence"), sources),
            "## Limits",
            "\n".join(f"- {limit}" for limit in self.origin.limits),
        ]
        (folder / "CARD.md").write_text("\n\n".join(card) + "\n", encoding="utf-8")
        return self._seal(folder, manifest)

    def _seal(self, folder: Path, manifest: Manifest) -> Bundle:
        for name, graph in self.graphs.items():
            (folder / f"{name}.onnx").write_bytes(graph)
        return Bundle.seal(folder, manifest)

    def _manifest(self, performance: dict[str, Any]) -> Manifest:
        return Manifest(
            family=self.family,
            name=self.name,
            version=self.origin.version,
            description=self.description,
            evidence=self.origin.evidence,
            licence=self.origin.licence,
            training_data=self.origin.training_data,
            inputs=self.inputs,
            radiomics_settings=self.radiomics_settings,
            settings=self.settings.model_dump(mode="json"),
            performance=performance,
            libraries={library: version(library) for library in _LIBRARIES},
        )


def model_input(name: str, scale: ColumnScale | None, unit: str = "") -> ModelInput:
    low, high = (scale.quantiles[0], scale.quantiles[-1]) if scale else (None, None)
    return ModelInput(name=name, unit=unit, low=low, high=high)


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A cell may be a heading from somebody's table, with a bar or a line break in it."""
    lines = (header, ["---"] * len(header), *rows)
    cells = ([" ".join(cell.replace("|", r"\|").split()) for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _range(seen: ModelInput) -> str:
    return " to ".join(rounding.number(end) for end in (seen.low, seen.high) if end is not None)
