import datetime as dt
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pydicom
import pytest
from pydicom.uid import (
    DeflatedExplicitVRLittleEndian,
    EnhancedCTImageStorage,
    RLELossless,
    SecondaryCaptureImageStorage,
    SegmentationStorage,
    generate_uid,
)
from sqlalchemy import select

from hepacs.store.tables import Role, Study
from hepacs_service.intake import spool
from hepacs_service.intake.inbox import Inbox, OpenTransfer
from tests.support.site import Site
from tests.support.spool import spooled, stored


def test_success_means_the_same_bytes_are_in_the_spool_and_the_database(new_site, study, database_url):
    site = new_site(database_url=database_url)
    site.send(study[:3])
    rows = stored(site)
    assert [role for role, _ in rows] == [Role.IMAGE] * 3
    for (_, path), sent in zip(rows, study, strict=False):
        assert pydicom.dcmread(site.settings.data_dir / path) == pydicom.dcmread(sent)
    assert not list((site.settings.data_dir / "incoming").iterdir())


def test_each_image_and_then_its_folder_are_flushed_before_its_row_exists(site, study, monkeypatch):
    flushes = []
    monkeypatch.setattr(spool, "sync", lambda path: flushes.append((path, len(stored(site)))))
    site.send(study[:3])
    files = [site.settings.data_dir / path for _, path in stored(site)]
    assert flushes == [(path, rows) for rows, file in enumerate(files) for path in (file, file.parent)]


def test_eleven_senders_of_one_new_study_make_one_job(new_site, study, database_url):
    site = new_site(database_url=database_url)
    with ThreadPoolExecutor(11) as senders:
        list(senders.map(site.send, [study[start::11] for start in range(11)]))
    assert [job["series"][0]["objects"] for job in site.jobs()] == [len(study)]


def test_an_identical_resend_changes_nothing_in_whatever_syntax(site, study):
    site.send(study[:2])
    revision = site.job()["revision"]
    compressed = pydicom.dcmread(study[1])
    compressed.compress(RLELossless, generate_instance_uid=False)
    site.send([study[0], compressed])
    assert (len(stored(site)), len(spooled(site)), site.job()["revision"]) == (2, 2, revision)


@pytest.mark.parametrize("is_changed", [False, True])
def test_a_screenshot_that_comes_again_compressed_is_set_aside_only_if_it_differs(site, study, is_changed):
    screenshot = pydicom.dcmread(study[0])
    screenshot.SOPClassUID = SecondaryCaptureImageStorage
    site.send([screenshot])
    pixels = screenshot.pixel_array.copy()
    pixels[-1, -1] += is_changed
    screenshot.compress(RLELossless, pixels, generate_instance_uid=False)
    site.send([screenshot])
    assert [role for role, _ in stored(site)] == [Role.OTHER] + [Role.DISMISSED] * is_changed


@pytest.mark.parametrize("sop_class", [EnhancedCTImageStorage, SegmentationStorage])
def test_a_deflated_object_that_comes_again_is_compared_without_being_held(tmp_path, study, sop_class):
    site, dataset = Site(tmp_path), pydicom.dcmread(study[0])
    inbox, size = Inbox(site.settings, site.database), 400 * 256 * 256 * 2
    dataset.SOPClassUID, dataset.NumberOfFrames, dataset.Rows, dataset.Columns = sop_class, 400, 256, 256
    dataset.PerFrameFunctionalGroupsSequence = [pydicom.Dataset() for _ in range(400)]
    dataset.file_meta.TransferSyntaxUID = DeflatedExplicitVRLittleEndian
    for name, last_pixel in [("first", b"\0\0"), ("renamed", b"\0\0"), ("changed", b"\1\0")]:
        dataset.SeriesDescription, dataset.PixelData = name, bytes(size - 2) + last_pixel
        dataset.save_as(tmp_path / f"{name}.dcm", enforce_file_format=True)
        tracemalloc.start()
        inbox.admit(tmp_path / f"{name}.dcm", OpenTransfer(site.settings.peers[0]))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < size
    second = Role.CONFLICT if sop_class == EnhancedCTImageStorage else Role.OFFERED_MASK
    assert [role for role, _ in stored(site)][1:] == [second]
    assert len(list(tmp_path.glob("*.dcm"))) == 3


def test_an_image_that_comes_twice_on_one_association_is_kept_once(new_site, study, database_url):
    site = new_site(database_url=database_url)
    site.send([*study[:3], study[1], study[3]])
    assert len(stored(site)) == len(spooled(site)) == 4


def test_a_resend_brings_back_an_image_whose_file_was_lost(site, study):
    site.send(study[:1])
    spooled(site)[0].unlink()
    site.send(study[:1])
    ((role, path),) = stored(site)
    assert role is Role.IMAGE and pydicom.dcmread(site.settings.data_dir / path) == pydicom.dcmread(study[0])


@pytest.mark.parametrize("study_date", ["", "00010101", "2024.03.01", "20240301"])
def test_the_study_has_the_date_that_its_report_will_have(site, study, study_date):
    image = pydicom.dcmread(study[0])
    with pydicom.config.disable_value_validation():
        image.StudyDate, image.SeriesDate = study_date, "20240301"
        site.send([image])
    with site.database.read() as session:
        assert session.scalar(select(Study.date)) == dt.date(2024, 3, 1)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_uids_and_names_never_become_paths(site, study, tmp_path):
    dataset = pydicom.dcmread(study[0])
    dataset.StudyInstanceUID = dataset.SeriesInstanceUID = dataset.PatientID = "../../../escaped"
    site.send([dataset])
    assert len(spooled(site)) == 1 and not list(tmp_path.rglob("*escaped*"))


@pytest.mark.parametrize(
    ("charset", "name"),
    [
        ("ISO 2022 IR 100", "Müller^Jürgen"),
        ("ISO 2022 IR 6", "Smith^Ann"),
        ("GB18030", "王^小东"),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎"),
    ],
)
def test_names_in_any_character_set_are_stored_right(site, study, charset, name):
    dataset = pydicom.dcmread(study[0])
    dataset.SpecificCharacterSet, dataset.PatientName, dataset.PatientID = charset, name, name[:2]
    site.send([dataset])
    assert site.job()["patient_id"] == name[:2]


def test_the_rest_of_a_study_is_taken_without_disturbing_its_job(site, study):
    site.send(study[:1])
    revision, screenshot = site.job()["revision"], pydicom.dcmread(study[1])
    screenshot.SOPClassUID, screenshot.SeriesInstanceUID = SecondaryCaptureImageStorage, generate_uid()
    site.send([screenshot])
    assert (stored(site)[1].role, site.job()["revision"]) == (Role.OTHER, revision)
