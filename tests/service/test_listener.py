import errno
import os
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pydicom
import pytest
from pydicom.uid import RLELossless, SecondaryCaptureImageStorage, generate_uid
from pynetdicom import _config
from sqlalchemy import select

from hepacs.store.tables import Instance, Role, Transfer, TransferState
from tests.support.servers import postgres, program, wait_for


def stored(site):
    with site.database.read() as session:
        return session.execute(select(Instance.role, Instance.path).order_by(Instance.id)).all()


def spooled(site):
    return list(site.settings.spool_dir.rglob("*.dcm"))


def send_bytes(site, dataset, path, monkeypatch):
    """The file as it is, which pydicom might refuse to write or would mend."""
    monkeypatch.setattr(_config, "STORE_SEND_CHUNKED_DATASET", True)
    association = site.associate([dataset])
    answer = association.send_c_store(path)
    association.release()
    return answer


def test_success_means_the_same_bytes_are_in_the_spool_and_the_database(new_site, study, database_url):
    site = new_site(database_url=database_url)
    site.send(study[:3])
    rows = stored(site)
    assert [role for role, _ in rows] == [Role.IMAGE] * 3
    for (_, path), sent in zip(rows, study, strict=False):
        assert pydicom.dcmread(site.settings.data_dir / path) == pydicom.dcmread(sent)
    assert not list((site.settings.data_dir / "incoming").iterdir())


@pytest.mark.parametrize("pdu", [4096, 16386, 131072])
def test_dcmtk_can_echo_and_store_whatever_the_last_fragment_is(site, study, pdu):
    address = ["-aet", "PACS", "-aec", "HEPACS", "127.0.0.1", str(site.port)]
    subprocess.run([program("echoscu"), *address], check=True)
    subprocess.run([program("storescu"), "--max-send-pdu", str(pdu), *address, study[0]], check=True)
    assert pydicom.dcmread(spooled(site)[0]).PixelData == pydicom.dcmread(study[0]).PixelData


@pytest.mark.parametrize(
    ("settings", "calling", "called"),
    [
        ({}, "STRANGER", "HEPACS"),
        ({}, "PACS", "OTHER"),
        ({"peers": []}, "PACS", "HEPACS"),
        ({"peer": {"host": "127.0.0.2", "deliver": False}}, "PACS", "HEPACS"),
    ],
)
def test_only_a_known_peer_at_its_own_address_is_accepted(new_site, settings, calling, called):
    assert new_site(**settings).associate([], calling, called).is_rejected


def test_a_peer_may_send_from_further_addresses(new_site, study):
    site = new_site(peer={"host": "127.0.0.2", "sends_from": ["127.0.0.0/30"], "deliver": False})
    site.send(study[:1])
    assert len(stored(site)) == 1


def test_senders_past_the_limit_are_told_to_come_again(new_site, study, caplog):
    site = new_site(listener={"max_associations": 2})
    held = [site.associate([]) for _ in range(2)]
    extra = site.associate([])
    assert extra.is_rejected and extra.acceptor.primitive.result == 2  # transient
    wait_for(lambda: "Local limit exceeded" in caplog.text, "the rejection to be logged")
    for association in held:
        association.release()
    wait_for(lambda: (again := site.associate([])).is_established and not again.release(), "a free place")


def test_eleven_senders_of_one_new_study_make_one_job(new_site, study, database_url):
    site = new_site(database_url=database_url)
    with ThreadPoolExecutor(11) as senders:
        list(senders.map(site.send, [study[start::11] for start in range(11)]))
    assert [job["series"][0]["objects"] for job in site.jobs()] == [len(study)]


def test_port_probes_leave_no_threads_behind(site):
    before = threading.active_count()
    for _ in range(200):
        socket.create_connection(("127.0.0.1", site.port)).close()
    wait_for(lambda: (probe := site.associate([])).is_established and not probe.release(), "a place", 25)
    wait_for(lambda: threading.active_count() <= before, "the probes' threads to end", 25)


def test_an_identical_resend_changes_nothing_in_whatever_syntax(site, study):
    site.send(study[:2])
    revision = site.job()["revision"]
    compressed = pydicom.dcmread(study[1])
    compressed.compress(RLELossless, generate_instance_uid=False)
    site.send([study[0], compressed])
    assert (len(stored(site)), len(spooled(site)), site.job()["revision"]) == (2, 2, revision)


def test_a_truncated_image_is_refused_by_name_and_the_next_is_taken(site, study, tmp_path, monkeypatch):
    (cut := tmp_path / "cut.dcm").write_bytes(study[0].read_bytes()[:-1000])
    answer = send_bytes(site, pydicom.dcmread(study[0]), cut, monkeypatch)
    assert answer.Status == 0xC000 and "truncated" in answer.ErrorComment
    site.send(study[:1])
    assert [role for role, _ in stored(site)] == [Role.DISMISSED, Role.IMAGE]


@pytest.mark.parametrize(
    "body",
    [
        b"This is a letter, not an image. " * 20,
        b"\x08\x00\x10\x11SQ\0\0\xff\xff\xff\xff\xfe\xff\x00\xe0\xff\xff\xff\xffxx",
    ],
    ids=["text", "broken sequence"],
)
def test_what_cannot_be_parsed_is_refused_and_leaves_nothing(site, study, tmp_path, monkeypatch, body):
    dataset, content = pydicom.dcmread(study[0]), study[0].read_bytes()
    end_of_meta = 144 + dataset.file_meta.FileMetaInformationGroupLength
    (bad := tmp_path / "bad.dcm").write_bytes(content[:end_of_meta] + body)
    answer = send_bytes(site, dataset, bad, monkeypatch)
    assert answer.Status == 0xC000 and "truncated or" in answer.ErrorComment
    assert not spooled(site)
    site.send(study[1:2])


def test_a_header_that_contradicts_its_request_is_refused(site, study, tmp_path, monkeypatch):
    dataset = pydicom.dcmread(study[0])
    dataset.file_meta.MediaStorageSOPInstanceUID = generate_uid()
    dataset.save_as(tmp_path / "other.dcm")
    assert send_bytes(site, dataset, tmp_path / "other.dcm", monkeypatch).Status == 0xA900


@pytest.mark.parametrize(
    ("limit", "cause"), [({"min_free_disk_mb": 10**10}, "disk"), ({"max_spool_gb": 1e-6}, "spool")]
)
def test_without_room_the_sender_is_told_to_retry(new_site, study, limit, cause):
    site = new_site(listener=limit)
    assert cause in site.send(study[:1], status=0xA700).ErrorComment
    assert not stored(site)


def test_a_disk_that_fills_up_while_receiving_is_never_success(site, study, monkeypatch):
    datasets, real_open = [pydicom.dcmread(path) for path in study[:2]], Path.open
    monkeypatch.setattr(Path, "open", lambda path, mode: real_open(Path("/dev/full"), "wb"))
    answer = site.send(datasets, status=0xA700)
    assert answer.ErrorComment == os.strerror(errno.ENOSPC)
    monkeypatch.undo()
    site.send(datasets)
    assert len(stored(site)) == 2


def test_a_dead_database_is_never_success(new_site, study):
    with postgres() as server:
        site = new_site(database_url=server.new_database())
        site.send(study[:1])
        server.stop()
        site.send(study[1:2], status=0xA700)
        server.start()
        site.send(study[1:2])
        assert len(stored(site)) == 2


def test_an_object_over_the_limit_is_refused(new_site, study):
    site, dataset = new_site(listener={"max_object_mb": 1}), pydicom.dcmread(study[0])
    dataset.PixelData += bytes(2**20)
    assert "limit of 1 MB" in site.send([dataset], status=0xC000).ErrorComment
    assert not list(site.settings.data_dir.rglob("*.dcm"))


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


def test_how_each_transfer_ended_is_recorded(site, study):
    site.send(study[:2])
    site.send(study[2:4], abort=True)

    def states():
        with site.database.read() as session:
            return list(session.scalars(select(Transfer.state).order_by(Transfer.id)))

    wait_for(lambda: states() == [TransferState.RELEASED, TransferState.BROKEN], "both ends")
