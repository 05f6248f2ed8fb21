import datetime as dt

import numpy as np
import pytest
from scipy import stats

from hepacs.models import drift
from hepacs.models.registry import Registry
from hepacs.store.base import now
from hepacs.store.tables import StoredResult
from tests.support.console import add_user, client, console_site
from tests.support.history import add_scans, reported
from tests.support.site import Site

BRIGHTNESS = "original_firstorder_Mean"


def scans(values, scanner="Acme One", first=0, **source):
    return [
        reported(
            f"{scanner}-{number}",
            dt.date(2020, 1, 1) + dt.timedelta(number),
            scanner=scanner,
            features={BRIGHTNESS: float(value)},
            **source,
        )
        for number, value in enumerate(values, first)
    ]


def noise(count, mean=0, seed=0):
    return np.random.default_rng(seed).normal(mean, 1, count).round(1)


def measured(site):
    with site.database.read() as session:
        return {each.scanner: each for each in drift.drift_by_scanner(session, Registry())}


def test_a_change_on_one_scanner_is_found_and_agrees_with_scipy(tmp_path, database_url):
    site, old, new = Site(tmp_path, database_url=database_url), noise(30), noise(30, 2, seed=1)
    # Past scans may be fetched after new ones: the scan's date gives the order.
    add_scans(site, scans(new, first=30) + scans(old) + scans(noise(60, 9), "Other", modality="CT"))
    found = measured(site)
    assert (found["Acme One"].state, found["Other"].state) == ("drifted", "steady")
    (shift,) = [each for each in found["Acme One"].shifts if each.drifted]
    expected = stats.mannwhitneyu(new, old, use_continuity=False)
    tests = sum(len(each.shifts) for each in found.values())
    assert (shift.name, shift.reference, shift.median) == (BRIGHTNESS, "its earlier scans", np.median(new))
    assert shift.share_above == pytest.approx(expected.statistic / 900)
    assert shift.p_value == pytest.approx(expected.pvalue * tests, rel=1e-6, abs=0)


def test_a_new_scanner_is_compared_with_the_others_once_it_has_enough_patients(tmp_path):
    site = Site(tmp_path)
    add_scans(site, scans(noise(30)) + scans(noise(19, 50), "New") * 3)
    assert (measured(site)["New"].state, measured(site)["New"].patients) == ("too_few", 19)
    add_scans(site, scans([50], "New", first=19))
    assert measured(site)["New"].summary == "1 of its inputs differs from other scanners."
    with site.database.write() as session:
        session.query(StoredResult).order_by(StoredResult.id.desc()).first().retracted_at = now()
    assert measured(site)["New"].state == "too_few"


def test_only_the_first_and_the_last_results_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(drift, "WINDOW", 25)
    add_scans(site := Site(tmp_path), scans(np.arange(80)))
    shift = measured(site)["Acme One"].shifts[0]
    assert (shift.reference_median, shift.median, shift.patients) == (12, 67, 25)


def test_the_health_page_shows_it(tmp_path):
    with console_site(tmp_path) as site:
        add_scans(site, scans(np.arange(40), "<Acme>"))
        page = client(site, add_user(site, "admin")).get("/health").text
    assert "&lt;Acme&gt;" in page and "Drifted" in page and "Lesion brightness: median 29.5" in page
