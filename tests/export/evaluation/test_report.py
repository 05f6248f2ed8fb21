import re

import numpy as np

from hepacs_export.evaluation import plots
from hepacs_export.evaluation.bootstrap import Interval
from hepacs_export.evaluation.report import Report
from hepacs_export.evaluation.survival import FollowUp

HOSTILE = '"><script>alert(1)</script> $\\x{$'


def test_text_stays_text_and_the_file_stands_alone(tmp_path):
    report = Report(HOSTILE)
    for add in (report.heading, report.paragraph, report.warning):
        add(HOSTILE)
    report.table([HOSTILE], [[HOSTILE], [Interval(0.5, 0.4, 0.6)], [None]], HOSTILE)
    figure, (panel,) = plots.panels([HOSTILE])
    plots.draw_survival(panel, {HOSTILE: FollowUp(np.array([1.0, 2]), np.array([True, False]))})
    report.figure(figure, HOSTILE)
    report.write(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "<td>0.50 (0.40 to 0.60)</td>" in page
    assert set(re.findall(r'(?:src|href)="(#|data:|.)', page)) == {"#", "data:"}
