"""Writing the fitted ensembles of one architecture and variant as a bundle."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from hepacs.models.bundle import Bundle
from hepacs_export.tabular.bundling import Draft, Provenance
from hepacs_export.tabular.card import Measured, markdown_table
from hepacs_export.tabular.dataset import Dataset
from hepacs_export.tabular.onnx_export import export_vote
from hepacs_export.tabular.resection.fitting import Ensemble, Variant
from hepacs_workers.stages.predict.table_model import Head
from hepacs_workers.stages.predict.targets import DECISION, FAMILY, Horizon

_PURPOSES = {
    "DeepDMLR": "The probability that the site's surgeons choose anatomical resection",
    "DeepSPLR": "Overall survival 3 years after resection",
    "DeepRPLR": "Survival without recurrence 1, 2 and 3 years after resection",
}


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
    heads = {
        head: Head(inputs=each.input_names, calibration=each.calibration) for head, each in ensembles.items()
    }
    draft = Draft.of_heads(
        FAMILY,
        bundle_name(first.architecture, variant),
        f"{first.architecture}: {_PURPOSES[first.architecture].lower()}",
        provenance,
        first.scaling,
        heads,
        {head: graph for head, (graph, _) in exports.items()},
        preference=variant.preference,
        overlap=overlap,
    )
    figures = measured.figures | {"onnx_largest_gap": max(gap for _, gap in exports.values())}
    members = [(head_title(head), ensemble.members_text) for head, ensemble in ensembles.items()]
    structure = ["## Members of each vote", markdown_table(("Output", "Members"), members)]
    return draft.write(root, replace(measured, figures=figures), structure)
