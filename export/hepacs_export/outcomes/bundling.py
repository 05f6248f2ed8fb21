"""Writing fitted ensembles as a bundle that a worker can run, with its card."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hepacs import rounding, wording
from hepacs.bundle import Bundle, Manifest, ModelInput, TrainingData
from hepacs.evidence import Evidence
from hepacs.result import DISCLAIMER
from hepacs_export.outcomes.cohort import CohortInfo
from hepacs_export.outcomes.dataset import Dataset
from hepacs_export.outcomes.fitting import Ensemble, Variant
from hepacs_export.outcomes.onnx_export import export_vote
from hepacs_workers.prediction.scaling import ColumnScale
from hepacs_workers.prediction.table_model import Head, TableSettings, contrast_kind, label_of, unit_of
from hepacs_workers.prediction.targets import DECISION, FAMILY, Horizon

_LIBRARIES = ("hepacs", "numpy", "scikit-learn", "imbalanced-learn", "skl2onnx", "onnx")
_PURPOSES = {
    "DeepDMLR": "The probability that the site's surgeons choose anatomical resection",
    "DeepSPLR": "Overall survival 3 years after resection",
    "DeepRPLR": "Survival without recurrence 1, 2 and 3 years after resection",
}


@dataclass(frozen=True)
class Provenance:
    """What all the bundles of one training share."""

    version: str
    evidence: Evidence
    licence: str
    training_data: list[TrainingData]
    info: CohortInfo
    limits: Sequence[str]


@dataclass(frozen=True)
class Measured:
    """A bundle's held-out figures, for its manifest and as a table for its card."""

    figures: dict[str, Any]
    method: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def site_provenance(info: CohortInfo, patients: int, limits: Sequence[str]) -> Provenance:
    name = "A generated cohort" if info.generated else "The site's own cohort"
    return Provenance(
        version=dt.datetime.now(dt.UTC).strftime("%Y%m%d.%H%M%S"),
        evidence=Evidence.SIMULATED if info.generated else Evidence.SITE,
        licence="the site's own",
        training_data=[
            TrainingData(name=name, citation="unpublished", licence="the site's own", patients=patients)
        ],
        info=info,
        limits=limits,
    )


def head_title(head: str) -> str:
    if head == DECISION:
        return "AR or NAR"
    horizon = Horizon.of(head)
    after = "" if horizon.operation == "any" else f" after {horizon.operation}"
    return f"{horizon.months // 12}-year {horizon.endpoint}{after}"


def bundle_name(architecture: str, variant: Variant) -> str:
    return f"{architecture.lower()}-{variant.name}"


def write_bundle(
    root: Path,
    variant: Variant,
    ensembles: Mapping[str, Ensemble],
    data: Dataset,
    provenance: Provenance,
    measured: Measured,
    overlap: tuple[float, float] | None = None,
) -> Bundle:
    """The first of `ensembles` names the bundle. All were fitted to `data`, so they share a scaling."""
    first = next(iter(ensembles.values()))
    exports = {head: export_vote(each.members, each.columns(data)) for head, each in ensembles.items()}
    scaling, info = first.scaling, provenance.info
    used = sorted({int(column) for ensemble in ensembles.values() for column in ensemble.inputs})
    modality = info.modality if variant.radiomics else None
    settings = TableSettings(
        preference=variant.preference,
        modality=modality,
        overlap=overlap,
        contrast=contrast_kind(modality, info.contrast) if modality else None,
        scaling={scaling.names[column]: scaling.column(column) for column in used},
        heads={
            head: Head(inputs=each.input_names, calibration=each.calibration)
            for head, each in ensembles.items()
        },
    )
    manifest = Manifest(
        family=FAMILY,
        name=bundle_name(first.architecture, variant),
        version=provenance.version,
        description=f"{first.architecture}: {_PURPOSES[first.architecture].lower()}",
        evidence=provenance.evidence,
        licence=provenance.licence,
        training_data=provenance.training_data,
        inputs=model_inputs(settings.scaling),
        radiomics_settings=info.radiomics_settings if variant.radiomics else None,
        settings=settings.model_dump(mode="json"),
        performance=measured.figures | {"onnx_largest_gap": max(gap for _, gap in exports.values())},
        libraries=library_versions(),
    )
    folder = root / manifest.name
    folder.mkdir()
    for head, (onnx, _) in exports.items():
        (folder / f"{head}.onnx").write_bytes(onnx)
    members = [
        (head_title(head), "; ".join(f"{name} ({setting})" for name, setting in ensemble.settings.items()))
        for head, ensemble in ensembles.items()
    ]
    structure = ["## Members of each vote", _table(("Output", "Members"), members)]
    write_card(folder, manifest, provenance, measured, structure)
    return Bundle.seal(folder, manifest)


def model_inputs(scaling: Mapping[str, ColumnScale]) -> list[ModelInput]:
    return [
        ModelInput(name=name, unit=unit_of(name), low=scale.quantiles[0], high=scale.quantiles[-1])
        for name, scale in scaling.items()
    ]


def library_versions() -> dict[str, str]:
    return {library: version(library) for library in _LIBRARIES}


def write_card(
    folder: Path,
    manifest: Manifest,
    provenance: Provenance,
    measured: Measured,
    structure: Sequence[str] = (),
) -> None:
    """`structure` is further Markdown on what the model is made of."""
    inputs = [
        (
            label_of(each.name),
            each.unit,
            "" if each.low is None else f"{rounding.number(each.low)} to {rounding.number(each.high or 0)}",
        )
        for each in manifest.inputs
    ]
    sources = [
        (each.name, str(each.patients), each.citation, each.licence) for each in manifest.training_data
    ]
    blocks = [
        f"# {manifest.name} {manifest.version}",
        f"{manifest.description}. Evidence: {wording.evidence(manifest.evidence)}.",
        f"{DISCLAIMER} Licence of the weights: {manifest.licence}.",
        "## Inputs",
        _table(("Input", "Unit", "Range in training"), inputs),
        *structure,
        "## Measured",
        measured.method,
        _table(measured.header, measured.rows),
        "## Training data",
        _table(("Cohort", "Patients used", "Source", "Licence"), sources),
        "## Limits",
        "\n".join(f"- {limit}" for limit in provenance.limits),
    ]
    (folder / "CARD.md").write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
