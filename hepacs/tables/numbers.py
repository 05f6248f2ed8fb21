"""Numbers as people write them: 3.5, 3,5, 1 234,5 and 1,234.5."""

import math
import re
import unicodedata
from collections.abc import Iterable

_NO_WORDS = ("", "-", "--", ".", "?", "/")
_MISSING = {*_NO_WORDS, "na", "n/a", "n.a.", "#n/a", "nan", "null", "nd", "unknown", "missing"}
_SIMPLE = re.compile(r"\d{1,15}(\.\d\d?)?", re.ASCII)  # Most cells, and nothing that needs thought.
_PLAIN = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,' ])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?", re.ASCII)
_FIGURES = re.compile(r"[<>=≤≥ ]*([+-]?[\d.,]+)(?: ?[^\d.,].*)?")
_SIGNS = str.maketrans({"−": "-", "–": "-", "—": "-", "’": "'"})


def tidy(text: str) -> str:
    """Text with ordinary digits, signs and spaces in place of typographic and full-width ones."""
    if not text.isascii():
        # Left alone, 10³ would become 103.
        text = unicodedata.normalize("NFKC", re.sub(r"(?<=\d)(?=[⁰¹²³⁴-⁹⁻])", "^", text)).translate(_SIGNS)
    return text.strip()


def is_missing(text: str) -> bool:
    return text.casefold() in _MISSING


def readings(text: str, decimal_mark: str | None = None) -> tuple[float, ...]:
    """What the text may mean: nothing if it is no number, and two for 1,210 where the mark is unknown."""
    if _SIMPLE.fullmatch(text):
        return (float(text),)
    found = {}
    if _PLAIN.fullmatch(text):
        found["," if "," in text else "."] = float(text.replace(",", "."))
    if grouped := _GROUPED.fullmatch(text):
        found["," if grouped[1] == "." else "."] = float(text.replace(grouped[1], "").replace(",", "."))
    if len(found) > 1 and decimal_mark:
        return (found[decimal_mark],)
    return tuple(value for value in found.values() if math.isfinite(value))


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks shown by those cells that can be read in only one way."""
    marks = set()
    for cell in cells:
        if ("," in cell or "." in cell) and (match := _FIGURES.fullmatch(cell)):
            figures = match[1]
            if len(readings(figures)) == 1 and (shown := re.findall("[.,]", figures)):
                repeated = shown.count(shown[-1]) > 1
                marks.add({".": ",", ",": "."}[shown[-1]] if repeated else shown[-1])
    return marks
