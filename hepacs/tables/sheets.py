"""A file's cells as text, before anything is known of their meaning, and the one CSV writer."""

import csv
import datetime as dt
import io
import math
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from hepacs.domain.errors import InputError
from hepacs.tables.dates import SPREADSHEET_EPOCH
from hepacs.tables.numbers import readings

MAX_BYTES = 256 * 2**20
MAX_ROWS = 2_000_000
MAX_CELLS = 30_000_000
_DAMAGE = (zipfile.BadZipFile, zlib.error, OSError, LookupError, ValueError, TypeError, SyntaxError, EOFError)
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?")
# A spreadsheet set to another separator starts a new cell at these, even inside quotes.
_INNER_FORMULA = re.compile(r"(?<=[;\t\r\n])(?=[ \"]{0,64}[=+\-@])")


class Row(NamedTuple):
    number: int
    """As an editor or a spreadsheet counts it."""
    cells: list[str]


@dataclass(frozen=True)
class Sheet:
    name: str
    rows: list[Row]
    """Without the empty ones."""
    separator: str = ""
    epoch: dt.datetime = SPREADSHEET_EPOCH


def read_sheets(path: Path) -> list[Sheet]:
    """Of a CSV or xlsx file. Raises InputError if it is damaged, not UTF-8, or over a limit of size."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        _check_size(len(content))
        if content.startswith(b"\xd0\xcf\x11\xe0"):
            raise InputError("it is an old or password-protected workbook. Save it as plain xlsx or CSV")
        return _workbook(content) if content.startswith(b"PK\x03\x04") else [_delimited(content)]
    except (InputError, OSError) as error:
        raise InputError(f"{path.name} cannot be read: {getattr(error, 'strerror', error)}.") from None


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"it holds over {MAX_BYTES // 2**20} MiB. Split it")


def _filled(rows: Iterable[Row]) -> list[Row]:
    filled, cells, width = [], 0, 0
    for row in rows:
        cells += len(row.cells)
        if any(row.cells):
            filled.append(row)
            width = max(width, len(row.cells))
        if row.number > MAX_ROWS or max(cells, width * len(filled)) > MAX_CELLS:
            raise InputError(f"it has over {MAX_ROWS:,} rows or {MAX_CELLS:,} cells. Split it")
    return filled


def _delimited(content: bytes) -> Sheet:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError('it is not UTF-8 text. Save it as "CSV UTF-8" or as xlsx') from None
    if "\0" in text:
        raise InputError('it is not plain text. Save it as "CSV UTF-8" or as xlsx')
    # A table copied from a chat or a wiki brings its code fence, whose end would pass for a row.
    text = re.sub(r"(?m)^```\w*[ \t]*(?=[\r\n]|\Z)", "", text)
    if named := re.match(r"sep=([,;\t|])(?=[\r\n])", text):
        separator, text = named[1], text[named.end() :]
    else:
        separator = _separator(text[:200_000])
    return Sheet("", _filled(_records(text, separator)), separator)


def _separator(start: str) -> str:
    """The one that splits most rows. csv.Sniffer gives up at a title, and takes decimal commas for it."""
    lines = re.sub(r'"[^"]*"', "", start).splitlines()[:100]
    split = {each: sum(each in line for line in lines) for each in "\t;|,"}
    # Commas come last, because they are also decimal marks and stand in titles.
    return next((each for each in split if split[each] > 0.6 * max(split.values())), ",")


def _records(text: str, separator: str) -> Iterator[Row]:
    # Spaces between a closing quote and the separator are harmless, but strict reading would stop at them.
    text = re.sub(rf'(?<=[^"{separator}\s]") +(?=[{separator}\r\n]|\Z)', "", text)
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True
    )
    number = 1
    try:
        for cells in reader:
            yield Row(number, [cell.strip() for cell in cells])
            number = reader.line_num + 1
    except csv.Error:
        raise InputError(f"a quotation mark in row {number} is not closed, or a cell is too long") from None


def _workbook(content: bytes) -> list[Sheet]:
    import openpyxl  # Slow to import, and most tables are text.

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _check_size(sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions.
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            return [
                Sheet(sheet.title, _filled(_sheet_rows(sheet)), epoch=book.epoch)
                for sheet in book.worksheets
                if sheet.sheet_state == "visible"
            ]
    except _DAMAGE:
        raise InputError("it is damaged, or not an xlsx workbook") from None


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs declare a smaller sheet than they write.
    for number, cells in enumerate(sheet.iter_rows(), 1):
        texts = [_text(cell) for cell in cells]
        while texts and not texts[-1]:  # Formatting alone can make a row thousands of cells wide.
            texts.pop()
        yield Row(number, texts)


def _text(cell: Any) -> str:
    """The cell as the spreadsheet shows it, but not rounded."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, dt.datetime):
        return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value).strip()
    style = cell.number_format or ""
    percent = "%" in re.sub(r'".*?"|\\.', "", style)
    text = f"{value * 100 if percent else value:.15g}" if isinstance(value, float) or percent else str(value)
    if re.fullmatch("0+", style) and text.isdigit():
        return text.zfill(len(style))  # An identifier keeps the leading zeros that it shows.
    # A fourth decimal keeps a stored 1.234 from being taken for a thousand.
    return text + "0" * (len(readings(text)) > 1) + "%" * percent


def write_csv(
    file: TextIO, headings: Sequence[str], rows: Iterable[Iterable[object]], separator: str = ","
) -> None:
    """Write a table in which no cell is a formula. Open a file for it with newline="" and in UTF-8.

    Text that a spreadsheet would run gets an apostrophe in front. None and NaN are empty cells.
    """
    writer = csv.writer(file, delimiter=separator)
    writer.writerow(map(_safe_cell, headings))
    writer.writerows(map(_safe_cell, row) for row in rows)


def _safe_cell(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    text = _INNER_FORMULA.sub("'", str(value))
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
