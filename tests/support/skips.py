"""In CI only the hardware excuses a test: a missing oracle, server or data set fails the run."""

import os
import re

import pytest

_HARDWARE = re.compile(r"\b(GPU|processor)\b")


def _failed_if_skipped(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        *_, reason = report.longrepr
        if not _HARDWARE.search(reason):
            report.outcome, report.longrepr = "failed", f"CI allows no such skip. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _failed_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _failed_if_skipped((yield))
