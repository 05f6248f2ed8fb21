import socket
import threading

import pydicom
import pytest
from pydicom.uid import MPEG4HP41, VideoEndoscopicImageStorage, generate_uid
from pynetdicom import _config
from sqlalchemy import select

from hepacs.store.database import DatabaseUnavailable
from hepacs.store.tables import Role, Transfer, TransferState
from hepacs_service.dicom.listener import server
from hepacs_service.intake import inbox
from tests.support.servers import postgres, wait_for
from tests.support.site import Site
from tests.support.spool import spooled, stored


def transfer_states(site):
    with site.database.read() as session:
        return list(session.scalars(select(Transfer.state).order_by(Transfer.id)))


def test_senders_past_the_limit_are_told_to_come_again(new_site, study, caplog):
    site = new_site(listener={"max_associations": 2})
    held = [site.associate([]) for _ in range(2)]
    extra = site.associate([])
    assert extra.is_rejected and extra.acceptor.primitive.result == 2  # transient
    wait_for(lambda: "Local limit exceeded" in caplog.text, "the rejection to be logged")
    for association in held:
        association.release()
    wait_for(lambda: (again := site.associate([])).is_established and not again.release(), "a free place")


def test_port_probes_leave_no_threads_behind(site):
    before = threading.active_count()
    for _ in range(200):
        socket.create_connection(("127.0.0.1", site.port)).close()
    wait_for(lambda: (probe := site.associate([])).is_established and not probe.release(), "a place", 25)
    wait_for(lambda: threading.active_count() <= before, "the probes' threads to end", 25)


def test_how_each_transfer_ended_is_recorded(site, study):
    site.send(study[:2])
    site.send(study[2:4], abort=True)
    wait_for(lambda: transfer_states(site) == [TransferState.RELEASED, TransferState.BROKEN], "both ends")


def send_bytes(site, dataset, path, monkeypatch):
    """The file as it is, which pydicom might refuse to write or would mend."""
    monkeypatch.setattr(_config, "STORE_SEND_CHUNKED_DATASET", True)
    association = site.associate([dataset])
    answer = association.send_c_store(path)
    association.release()
    return answer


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


def test_a_dead_database_is_never_success(new_site, study):
    with postgres() as server:
        site = new_site(database_url=server.new_database())
        site.send(study[:1])
        server.stop()
        site.send(study[1:2], status=0xA700)
        server.start()
        site.send(study[1:2])
        assert len(stored(site)) == len(spooled(site)) == 2


@pytest.mark.timeout(100)
def test_a_sender_that_stalls_in_the_middle_of_a_pdu_does_not_keep_the_service_from_stopping(
    tmp_path, study, monkeypatch
):
    monkeypatch.setattr(server, "_DRAIN_SECONDS", 0.5)
    with Site(tmp_path).running() as site:
        association = site.associate([image := pydicom.dcmread(study[0])])
        association.send_c_store(image)
        association.dul.socket.send(b"\x04\0\0\0\x10\0 and no more")
    wait_for(lambda: association.is_aborted, "the sender to be cut off")
    wait_for(lambda: transfer_states(site) == [TransferState.BROKEN], "its end to be recorded")


def test_starting_removes_half_received_files_and_leaves_those_of_a_running_fetch(tmp_path):
    site = Site(tmp_path)
    (fetch := site.settings.data_dir / "incoming/fetch-1").mkdir(parents=True)
    (fetched := fetch / "a.dcm").touch()
    (half := fetch.parent / "b.dcm").touch()
    with site.running():
        assert fetched.exists() and not half.exists()


@pytest.mark.parametrize("is_sent_again", [False, True])
def test_an_image_that_was_not_recorded_leaves_no_file_and_its_transfer_incomplete(
    site, study, monkeypatch, is_sent_again
):
    def locked(*_):
        raise DatabaseUnavailable("database is locked")

    association = site.associate(images := [pydicom.dcmread(path) for path in study[:2]])
    association.send_c_store(images[0])
    with monkeypatch.context() as broken:
        broken.setattr(inbox.Inbox, "_continue_series", locked)
        assert association.send_c_store(images[1]).Status == 0xA700
    assert len(list(site.settings.data_dir.rglob("*.dcm"))) == 1
    assert not is_sent_again or association.send_c_store(images[1]).Status == 0
    association.release()
    assert transfer_states(site) == [TransferState.RELEASED if is_sent_again else TransferState.BROKEN]


@pytest.mark.parametrize(
    "sop_class",
    [
        "1.3.46.670589.11.0.0.12.2",
        "1.2.840.113619.4.30",
        "1.2.840.10008.5.1.4.1.1.6",
        VideoEndoscopicImageStorage,
    ],
)
def test_private_retired_and_video_objects_are_taken(site, study, sop_class):
    other = pydicom.dcmread(study[0], stop_before_pixels=True)
    other.SOPClassUID = sop_class
    if sop_class == VideoEndoscopicImageStorage:
        other.file_meta.TransferSyntaxUID = MPEG4HP41
    site.send([other])
    assert [role for role, _ in stored(site)] == [Role.OTHER]


def test_other_services_are_not_taken_for_storage(site, study):
    query = pydicom.dcmread(study[0])
    query.SOPClassUID = "1.2.840.10008.5.1.4.1.2.2.1"
    association = site.associate([query])
    assert [each.abstract_syntax for each in association.rejected_contexts] == [query.SOPClassUID]
    association.release()


def test_the_listener_says_why_it_would_refuse_an_image(tmp_path):
    site = Site(tmp_path, listener={"max_associations": 1, "max_spool_gb": 1e-6})
    with server.listening(site.settings, inbox.Inbox(site.settings, site.database)) as obstacles:
        assert ["spool is at its limit" in each for each in obstacles()] == [True]
        association = site.associate([])
        assert "associations are in use" in obstacles()[0]
        association.release()
