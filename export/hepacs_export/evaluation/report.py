"""An HTML report in one file, with no scripts and nothing to fetch. All text is escaped."""

import base64
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from hepacs.cli.terminal import print_table, printable
from hepacs.domain.result import DISCLAIMER

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class Report:
    """Blocks are shown in the order in which they are added."""

    title: str
    blocks: list[dict[str, Any]] = field(default_factory=list)

    def heading(self, text: str) -> None:
        """Start a section, which the list of contents links to."""
        self.blocks.append({"kind": "heading", "text": text, "anchor": f"section-{len(self.blocks)}"})

    def paragraph(self, text: str) -> None:
        self.blocks.append({"kind": "paragraph", "text": text})

    def warning(self, text: str) -> None:
        self.blocks.append({"kind": "warning", "text": text})

    def add_to_summary(self, text: str, is_warning: bool = False) -> None:
        """A paragraph that goes before the first heading."""
        first = next(
            (at for at, each in enumerate(self.blocks) if each["kind"] == "heading"), len(self.blocks)
        )
        self.blocks.insert(first, {"kind": "warning" if is_warning else "paragraph", "text": text})

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]], caption: str = "") -> None:
        """Floats and Intervals are shown to two decimals; None as a dash."""
        cells = [[_cell(value) for value in row] for row in rows]
        self.blocks.append({"kind": "table", "header": header, "rows": cells, "text": caption})

    def figure(self, figure: "Figure", caption: str) -> None:
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=110)
        self.picture(buffer.getvalue(), caption)

    def picture(self, content: bytes, caption: str, media_type: str = "image/png") -> None:
        address = f"data:{media_type};base64,{base64.b64encode(content).decode()}"
        self.blocks.append({"kind": "picture", "address": address, "text": caption})

    def print(self) -> None:
        """The same on a terminal, without the pictures."""
        for block in self.blocks:
            if block["kind"] == "heading":
                print(f"{block['text']}\n{'=' * len(block['text'])}")
            elif block["kind"] != "picture":
                if block["text"]:
                    print(printable(block["text"]))
                if block["kind"] == "table":
                    print_table(block["header"], block["rows"])
                print()

    def write(self, path: Path) -> None:
        source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
        template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(template.render(report=self, disclaimer=DISCLAIMER), encoding="utf-8")


def p_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def _cell(value: object) -> str:
    if value is None:
        return "–"
    return f"{value:.2f}" if isinstance(value, float) else f"{value}"
