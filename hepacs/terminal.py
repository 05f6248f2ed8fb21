"""Printing for people and for scripts."""

from collections.abc import Iterable, Sequence

from pydantic_core import to_json


def print_json(value: object) -> None:
    print(to_json(value, indent=1).decode())


def printable(text: object) -> str:
    """Text from a header or a table, unable to move the cursor or to recolour a terminal."""
    return "".join(each if each.isprintable() or each == "\n" else " " for each in str(text))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns that are never cut, so that UIDs can be copied and lines searched."""
    cells = [
        [printable("" if cell is None else cell).replace("\n", " ") for cell in row]
        for row in (headings, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
