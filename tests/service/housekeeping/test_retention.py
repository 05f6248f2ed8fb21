"""What is cleared when, and what never is."""

import datetime as dt
import os
import time
import uuid

import pytest
from sqlalchemy import select

from hepacs.store import jobs, leases
from hepacs.store.base import now
from hepacs.store.pending_deletions import remove_listed
from hepacs.store.tables import Instance, JobStatus, Role, Transfer
from hepacs_service.housekeeping import retention
from hepacs_service.housekeeping.routine import clean_up
from tests.support.spool import stored


@pytest.fixture
def two_series(quiet_site):
    """A done job with two chosen images, one other, a person's mask and a cached stage."""

    def make(**settings):
        site = quiet_site(**settings)
        site.admit(site.versions.images[:2])
        site.admit(site.versions.images[:1], SeriesInstanceUID="1.2.9")
        with site.database.write() as session:
            jobs.add_mask(session, jobs.get(session, 1), site.versions[1] / "seg.dcm", site.settings)
        site.publish(job_id=1)
        (site.settings.job_dir(1) / "stages").mkdir()
        return site

    return make


def after_days(site, days, **changes):
    """Tidies up then, and gives the number of images left."""
    with site.database.write() as session:
        job = jobs.get(session, 1)
        job.last_image_at = job.created_at = job.current.created_at = now() - dt.timedelta(days=days)
        for name, value in changes.items():
            setattr(job, name, value)
    clean_up(site.settings, site.database)
    remove_listed(site.settings, site.database)
    with site.database.read() as session:
        paths = session.scalars(select(Instance.path).filter_by(role=Role.IMAGE)).all()
    on_disk = {
        str(path.relative_to(site.settings.data_dir)) for path in site.settings.spool_dir.rglob("*.dcm")
    }
    assert on_disk == set(paths) - {None}
    return len(on_disk)


def test_other_series_go_soon_the_chosen_one_later_and_results_and_masks_stay(two_series, database_url):
    site = two_series(database_url=database_url)
    folder = site.settings.job_dir(1)
    assert [after_days(site, days) for days in (1.9, 2.1, 29.9)] == [3, 2, 2]
    assert (folder / "stages").exists()
    assert after_days(site, 30.1) == 0
    assert not (folder / "stages").exists()
    assert len(list(folder.glob("*/report.pdf"))) == len(list(folder.glob("masks/*"))) == 1
    with site.database.write() as session:
        jobs.reissue_for_patients(session, ["PHANTOM-1"])
    assert site.is_idle() and site.job()["status"] == "done"
    site.admit(site.versions.images[:2])
    assert site.job()["series"][0]["objects"] == 2


def test_an_unfinished_job_or_one_in_review_keeps_all_its_images(two_series):
    site = two_series()
    for status in set(JobStatus) - {"done", "skipped", "failed", "cancelled"}:
        assert after_days(site, 999, status=status) == 3
    assert after_days(site, 999, status=JobStatus.CANCELLED, lease="a worker is still at it") == 3
    assert after_days(two_series(peer={"after_sign_off": True}), 999) == 3


@pytest.mark.parametrize(("status", "left"), [("skipped", 0), ("failed", 3), ("cancelled", 3)])
def test_a_job_that_may_be_retried_keeps_all_its_series_for_the_longer_period(two_series, status, left):
    site = two_series()
    assert after_days(site, 3, status=JobStatus(status)) == left
    assert after_days(site, 31) == 0
    assert not (site.settings.job_dir(1) / "stages").exists()


def test_a_clock_that_jumps_clears_nothing_at_once_and_a_long_stop_is_made_up_for(two_series, monkeypatch):
    site = two_series()

    def images_left_at(days):
        monkeypatch.setattr(retention, "now", lambda: now() + dt.timedelta(days=days))
        retention.clear_expired(site.settings, site.database)
        return sum(role is Role.IMAGE and path is not None for role, path in stored(site))

    assert [images_left_at(days) for days in (365, 365.04, 0, 1.9, 2.1)] == [3, 3, 3, 3, 2]
    assert [images_left_at(days) for days in range(100, 106)] == [2] * 5 + [0]


def aged(path, hours):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    os.utime(path, (time.time() - hours * 3600,) * 2)
    return path


def test_what_crashes_leave_is_removed_and_what_is_in_use_is_not(two_series):
    site = two_series()
    settings, long_ago = site.settings, now() - dt.timedelta(hours=30)
    with site.database.write() as session:
        jobs.retry(session, 1).created_at = long_ago
        session.flush()
        lease = leases.claim(session, ["gpu"], 60).lease
        session.add(Transfer(sender="PACS", arterial_only=False, opened_at=long_ago))
    in_use = [aged(path, 5) for path in settings.data_dir.rglob("*.dcm")]
    in_use += [
        aged(settings.spool_dir / "h" / "new.dcm", 0),
        aged(settings.job_dir(1) / lease / "seg.dcm", 5),
    ]
    in_use += [aged(settings.data_dir / "incoming" / "slow.dcm", 5)]
    orphans = [
        aged(settings.spool_dir / "h" / "orphan.dcm", 5),
        aged(settings.data_dir / "incoming" / "x", 30),
    ]
    orphans += [aged(settings.job_dir(1) / uuid.uuid4().hex / "seg.dcm", 0)]
    clean_up(settings, site.database)
    assert all(path.exists() for path in in_use) and not any(path.exists() for path in orphans)
    with site.database.read() as session:
        assert {each.state for each in session.scalars(select(Transfer))} == {"released"}


def test_a_wrong_database_does_not_make_orphans_of_a_sites_files(quiet_site):
    site = quiet_site()
    theirs = [
        aged(site.settings.spool_dir / "h" / "image.dcm", 48),
        aged(site.settings.job_dir(7) / "a" / "seg.dcm", 48),
    ]
    theirs.append(aged(site.settings.job_dir(1) / uuid.uuid4().hex / "seg.dcm", 48))
    aged(theirs[-1].parent, 48)
    site.publish()
    clean_up(site.settings, site.database)
    assert all(path.exists() for path in theirs)
