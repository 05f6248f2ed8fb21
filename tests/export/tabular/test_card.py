from hepacs_export.tabular.bundling import markdown_table


def test_a_heading_from_somebodys_table_stays_in_its_cell():
    assert markdown_table(["Input"], [["T|N\nstage"]]).splitlines()[2:] == [r"| T\|N stage |"]
