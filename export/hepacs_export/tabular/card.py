"""A bundle's CARD.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hepacs.domain.result import DISCLAIMER
from hepacs.models.bundle import Manifest, ModelInput
from hepacs.report import rounding, wording
from hepacs_workers.stages.predict.table_model import label_of


@dataclass(frozen=True)
class Measured:
    """A bundle's held-out figures, for its manifest and as a table for its card."""

    figures: dict[str, Any]
    method: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def card_text(manifest: Manifest, measured: Measured, limits: Sequence[str], structure: Sequence[str]) -> str:
    """`structure` is further Markdown on what the model is made of."""
    inputs = [(label_of(each.name), each.unit, _range(each)) for each in manifest.inputs]
    sources = [
        (each.name, str(each.patients), each.citation, each.licence) for each in manifest.training_data
    ]
    blocks = [
        f"# {manifest.name} {manifest.version}",
        f"{manifest.description}. Evidence: {wording.evidence(manifest.evidence)}.",
        f"{DISCLAIMER} Licence of the weights: {manifest.licence}.",
        "## Inputs",
        markdown_table(("Input", "Unit", "Range in training"), inputs),
        *structure,
        "## Measured",
        measured.method,
        markdown_table(measured.header, measured.rows),
        "## Training data",
        markdown_table(("Cohort", "Patients used", "Source", "Licence"), sources),
        "## Limits",
        "\n".join(f"- {limit}" for limit in limits),
    ]
    return "\n\n".join(blocks) + "\n"


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A cell may be a heading from somebody's table, with a bar or a line break in it."""
    lines = (header, ["---"] * len(header), *rows)
    cells = ([" ".join(cell.replace("|", r"\|").split()) for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _range(seen: ModelInput) -> str:
    return " to ".join(rounding.number(end) for end in (seen.low, seen.high) if end is not None)
