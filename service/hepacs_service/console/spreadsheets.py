"""Tables to download, in a form that the user's spreadsheet opens."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from fastapi import Response
from fastapi.responses import StreamingResponse
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

from hepacs.tables import Table, write_csv

_MARK = "\ufeff"  # without it, Excel takes UTF-8 for another encoding
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,10})(\.\d+)?")
"""Not an identifier with leading zeros, or with so many digits that a spreadsheet would shorten it."""


def csv_download(
    name: str, headings: Sequence[str], batches: Iterable[Iterable[Iterable[object]]]
) -> Response:
    def pieces() -> Iterator[str]:
        write_csv(text := io.StringIO(newline=""), headings, [])
        yield _MARK + text.getvalue()
        for rows in batches:
            write_csv(text := io.StringIO(newline=""), [], rows)
            yield text.getvalue().partition("\n")[2]

    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(pieces(), media_type="text/csv", headers=headers)


def with_columns(table: Table, headings: list[str], added: Iterable[Iterable[object]]) -> tuple[str, bytes]:
    """The table with more columns, and the suffix for it: a workbook, or CSV in the table's own dialect."""
    headings, pairs = table.headings + headings, zip(table.rows, added, strict=True)
    if not table.separator:
        return "xlsx", _workbook([headings, *([*row.cells, *more] for row, more in pairs)])
    marks = {table.decimal_mark(column) for column in range(len(table.headings))} - {None}
    # Spreadsheets separate with semicolons where the comma is the decimal mark.
    mark = "," if marks == {","} or (not marks and table.separator == ";") else "."
    rows = (
        [*row.cells, *(str(each).replace(".", mark) if isinstance(each, float) else each for each in more)]
        for row, more in pairs
    )
    write_csv(text := io.StringIO(newline=""), headings, rows, table.separator)
    return "csv", (_MARK + text.getvalue()).encode()


def _workbook(rows: Iterable[Iterable[object]]) -> bytes:
    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: object) -> Any:
        if value is None or _PLAIN_NUMBER.fullmatch(text := str(value)):
            return None if value is None else float(text)
        made = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("", text))
        made.data_type = "s"  # never a formula
        return made

    for row in rows:
        sheet.append([cell(value) for value in row])
    book.save(content := io.BytesIO())
    return content.getvalue()
