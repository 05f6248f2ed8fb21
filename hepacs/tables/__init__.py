"""Reading CSV and xlsx tables as people save them, and writing CSV that a spreadsheet can safely open."""

from hepacs.tables.reading import Row, Table, only_table, read_table, read_tables
from hepacs.tables.sheets import write_csv

__all__ = ["Row", "Table", "only_table", "read_table", "read_tables", "write_csv"]
