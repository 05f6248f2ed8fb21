"""A result needs evidence that its series is whole, and then waits no longer."""

import pydicom
import pytest
from sqlalchemy import select

from hepacs.store import jobs
from hepacs.store.base import after, now
from hepacs.store.tables import Job, Transfer, TransferState
from hepacs_workers.phantom import write_study
from tests.support.servers import wait_for
from tests.support.site import SMALL

LONG = {"quiet_seconds": 500, "patience_seconds": 1000}


@pytest.fixture
def uncounted(study):
    """The study, with no header that announces how many images it has."""
    datasets = [pydicom.dcmread(path) for path in study]
    for dataset in datasets:
        del dataset.ImagesInAcquisition
    return datasets


def look_now(site):
    with site.database.write() as session:
        session.scalar(select(Job)).due_at = now()
    return site.step()


def let_time_pass(site):
    with site.database.write() as session:
        session.scalar(select(Job)).last_image_at = after(-2000)
    return look_now(site)


def wait_left(site):
    """To the nearest hundred seconds."""
    with site.database.read() as session:
        return round((session.scalar(select(Job.due_at)) - now()).total_seconds(), -2)


def test_a_met_count_is_enough_while_the_association_is_still_open(new_site, study):
    site, datasets = new_site(intake=LONG), [pydicom.dcmread(path) for path in study]
    association = site.associate(datasets)
    for dataset in datasets:
        association.send_c_store(dataset)
    assert site.step()["status"] == "done"
    association.release()


def test_without_a_count_the_release_is_the_evidence(new_site, uncounted):
    site = new_site(intake=LONG)
    association = site.associate(uncounted)
    for dataset in uncounted:
        association.send_c_store(dataset)
    assert look_now(site)["status"] == "waiting"
    association.release()
    assert site.step()["status"] == "done"


def test_a_study_is_analysed_during_its_quiet_period_and_each_image_restarts_that(new_site, tmp_path):
    site = new_site(intake=LONG, peer={"arterial_only": False})
    files = write_study(tmp_path / "study", phases=("arterial", "portal"), **SMALL)
    site.send(files[:40])
    job = site.step()
    assert (job["status"], job["result"], wait_left(site)) == ("waiting", None, 500)
    assert "radiomics" in [stage["name"] for stage in job["stages"]]
    with site.database.write() as session:
        session.scalar(select(Job)).last_image_at = after(-499)
    site.send(files[40:45])
    assert (site.step()["status"], wait_left(site)) == ("waiting", 500)
    site.send(files[45:])
    assert let_time_pass(site)["status"] == "done"
    assert [verdict.chosen for verdict in site.result().series] == [True, False]


@pytest.mark.parametrize("counted", [True, False])
def test_images_that_come_one_association_each_and_in_reverse_give_one_whole_result(
    new_site, study, uncounted, counted
):
    site, images = new_site(intake=LONG), study if counted else uncounted
    for image in reversed(images[1:]):
        site.send([image])
    # The one image that lacks lies beside the liver, so nothing in the pixels gives it away.
    assert (look_now(site)["status"], wait_left(site)) == ("waiting", 1000)
    site.send(images[:1])
    job = look_now(site) if counted else let_time_pass(site)
    assert (job["status"], len(job["versions"])) == ("done", 1)
    assert len(site.result().source.sop_instance_uids) == len(study)


def test_half_a_liver_is_never_reported_on_however_long_the_pause(new_site, uncounted):
    site = new_site(intake=LONG)
    site.send(uncounted[:24])
    assert site.step()["status"] == "waiting"
    job = let_time_pass(site)
    assert job["status"] == "needs_review" and "cut through" in job["reason"]
    assert site.result().is_draft and site.result().recommendation is None
    assert {each["file"] for each in job["versions"][0]["deliveries"]} == {"notice.dcm", "seg.dcm"}
    site.send(uncounted[24:])
    assert let_time_pass(site)["status"] == "done"
    assert site.result().version == 1


def test_missing_slices_are_named_and_the_next_scan_goes_through(site, study, tmp_path):
    site.send(study[:20] + study[23:])
    site.send(write_study(tmp_path / "next", patient_id="NEXT", **SMALL))
    site.work()
    broken, following = site.jobs()
    assert broken["status"] == "failed" and "missing" in broken["reason"]
    assert following["status"] == "done"


@pytest.mark.parametrize("remedy", ["resend", "retry"])
def test_a_transfer_that_broke_off_proves_nothing(site, uncounted, remedy):
    site.send(uncounted, abort=True)

    def is_recorded():
        with site.database.read() as session:
            return session.scalar(select(Transfer.state)) is TransferState.BROKEN

    wait_for(is_recorded, "the abort")
    job = look_now(site)
    assert job["status"] == "needs_review" and "broke off" in job["reason"]
    if remedy == "resend":
        site.send(uncounted)
    else:
        with site.database.write() as session:
            jobs.retry(session, job["id"])
    assert site.work()["status"] == "done"


def test_images_after_a_result_give_a_new_version_in_place_of_the_undelivered_one(new_site, uncounted):
    site = new_site()
    site.pacs.close()
    site.send(uncounted[1:])
    site.work()
    site.send(uncounted[:1])
    first, second = look_now(site)["versions"]
    assert [(each["version"], each["is_current"]) for each in (first, second)] == [(1, False), (2, True)]
    assert {each["status"] for each in first["deliveries"]} == {"cancelled"}
    assert {each["status"] for each in second["deliveries"]} == {"pending"}
