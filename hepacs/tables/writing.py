"""The one CSV writer."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
# A spreadsheet set to another separator starts a new cell at these, even inside quotes.
_INNER_FORMULA = re.compile(r"(?<=[;\t\r\n])(?=[ \"]{0,64}[=+\-@])")


def write_csv(file: TextIO, headings: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a table in which no cell is a formula. Open a file for it with newline="" and in UTF-8.

    Text that a spreadsheet would run gets an apostrophe in front. None and NaN are empty cells.
    """
    writer = csv.writer(file)
    writer.writerow(map(_cell, headings))
    writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    text = _INNER_FORMULA.sub("'", str(value))
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
