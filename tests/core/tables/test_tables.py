# ruff: noqa: RUF001
import csv
import datetime as dt
import io

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hepacs.domain.errors import InputError
from hepacs.tables import dates, numbers, read_table, sheets, write_csv


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path)

    return read


def days(table, column):
    order = dates.date_order(table.distinct(column))
    return [dates.read_moment(row.cells[column], order).date() for row in table.rows if row.cells[column]]


@pytest.mark.parametrize(
    "text",
    [
        "id,size,seen\n007,3.5,2024-01-31\n008,1210,2024-02-01\n",
        "\ufeffid;size;seen\r\n007;3,5;31.01.2024\r\n008;1.210;01.02.2024\r\n;;\r\n",
        "id\tsize\tseen\r007\t3.5\t1/31/2024\r008\t1,210\t2/1/2024",
        'sep=,\nid, size, seen,\n"007" , "3.5", 31 Jan 2024,\n\n  \n008, "1,210", "Feb 1, 2024",\n',
        "Liver clinic, 2024\n\n# Exported: today\n"
        "id|size|seen\n007|３．５|31/01/24\n008|1 210|01/02/24\nTotal|1213.5|",
        "```csv\nid,size,seen\n007,3.5,2024-01-31\n008,1210,2024-02-01\n```",
        'id,size,seen,note\n007,3.5,2024-01-31,"a;b\nc;d\ne;f"\n008,1210,2024-02-01,"g;h"\n',
        "id;size;seen;weight, kg\n007;3,5;2024-01-31;70,5\n008;1210;2024-02-01;80,5\n",
        "Who,Values,\nid,size,seen\n007,3.5,45322\nid,size,seen\n008,1.21e3,20240201\n",
    ],
)
def test_ordinary_ways_to_save_a_table_read_the_same(read, text):
    table = read(text)
    assert table.headings[:3] == ["id", "size", "seen"]
    assert [record["id"] for record in table.records()] == ["007", "008"]
    assert table.numbers(1) == [3.5, 1210]
    assert days(table, 2) == [dt.date(2024, 1, 31), dt.date(2024, 2, 1)]


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Exported on Monday"])
    sheet = book.create_sheet("Data")
    for row in ([], [None, "id", "share", "size", "seen"], [None, 42, 0.085, 1.234, dt.date(2024, 2, 1)]):
        sheet.append(row)
    sheet.append([None, "0043", None, "3,5"])
    sheet["B3"].number_format, sheet["C3"].number_format = "00000", "0.0%"
    book.save(tmp_path / "table.XLSX")
    table = read_table(tmp_path / "table.XLSX")
    assert [(row.number, *row.cells[1:3]) for row in table.rows] == [(3, "00042", "8.5%"), (4, "0043", "")]
    assert table.numbers(3) == [1.234, 3.5]
    assert days(table, 4) == [dt.date(2024, 2, 1)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("id,unit\n1,µmol/L".encode("cp1252"), "not UTF-8"),
        ("id,a\n1,2".encode("utf-16-le"), "not plain text"),
        (b"\xd0\xcf\x11\xe0old", "Save it as plain xlsx"),
        (b"PK\x03\x04broken", "damaged"),
        ('id,note\n1,"open\n2,next\n', "row 2 is not closed"),
        ("id,a,b\n1,3,5,4\n", "row 2 has 4 cells under 3 headings"),
        ("id,a,b\n1,2,3\n2,3,5,\n", "row 3 has 4 cells"),
        ("id,a,b\n1,2,3\n2,3,5,\n3,3,5,\n", "row 3 has 4 cells"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_what_is_ambiguous_is_not_guessed(read):
    table = read("id;size;seen\n\n1;1,210;01/02/2024\n")
    with pytest.raises(InputError, match='row 3, column "size": 1,210 could be'):
        table.numbers(1)
    with pytest.raises(InputError, match="either way round"):
        days(table, 2)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_CELLS"])
def test_limits(read, monkeypatch, limit):
    monkeypatch.setattr(sheets, limit, 10)
    with pytest.raises(InputError, match="Split it"):
        read("a,b\n" + "1,2\n" * 20)


@given(st.integers(-(10**9), 10**9), st.sampled_from([",.", ".,", " ,", "'."]))
def test_grouped_numbers(hundredths, marks):
    text = f"{hundredths / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert numbers.readings(text) == (hundredths / 100,)


@given(
    st.dates(dt.date(1900, 1, 1), dt.date(2030, 1, 1)),
    st.sampled_from(
        ["%Y/%m/%d", "%d.%m.%Y", "%d-%b-%Y", "%B %d, %Y", "%Y%m%d", "%Y-%m-%dT08:30:00", "%Y年%m月%d日"]
    ),
)
def test_spellings_of_a_date(day, pattern):
    assert dates.read_moment(day.strftime(pattern)).date() == day


def test_times_of_day():
    assert dates.read_moment("1/31/2024 12:05 AM") == dt.datetime(2024, 1, 31, 0, 5)
    assert dates.read_moment("2024-01-31T23:30:00-05:00") == dates.read_moment("2024-02-01 04:30Z")


@pytest.mark.parametrize(
    "text", ["2024", "2024-02-30", "24-01-31", "31/13/2024", "soon", "1 Foo 2024", "0001-01-01"]
)
def test_what_is_no_date(text):
    with pytest.raises(InputError, match="not a date"):
        dates.read_moment(text)


def test_no_written_cell_is_a_formula():
    file = io.StringIO(newline="")
    cells = ["=1+1", " @SUM(A1)", "-2+3", "\t=1", "a;=1", -2.5, "-3", None, float("nan"), "007"]
    write_csv(file, ["=h"], [cells])
    assert list(csv.reader(io.StringIO(file.getvalue()))) == [
        ["'=h"],
        ["'=1+1", "' @SUM(A1)", "'-2+3", "'\t'=1", "a;'=1", "-2.5", "-3", "", "", "007"],
    ]


def test_public_cohorts_are_read_whole(real_data):
    for path in (real_data / "clinical").glob("*.csv"):
        with path.open(encoding="utf-8", newline="") as file:
            expected = [[cell.strip() for cell in row] for row in csv.reader(file)]
        table = read_table(path)
        assert [table.headings, *(row.cells for row in table.rows)] == expected


def test_of_several_sheets_with_data_none_is_guessed(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "table.xlsx"
    for title, rows in {"Key": ["abc", "def"], "Data": ["ab", (1, 2)], "Old": ["abcd", (1, 2, 3, 4)]}.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(list(row))
    book.save(path)
    with pytest.raises(InputError, match=r'"Data" and .*"Old" each hold a table'):
        read_table(path)
    book["Old"].sheet_state = "hidden"
    book.save(path)
    assert read_table(path).headings == ["a", "b"]


def test_a_row_that_starts_like_a_comment_is_data(read):
    table = read("# Exported by A, B, C\n# case,size\n# 1,3\n# checked twice\n2,4\n")
    assert table.records() == [{"# case": "# 1", "size": "3"}, {"# case": "2", "size": "4"}]
