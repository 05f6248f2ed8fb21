"""Backfill from Orthanc and from DCMTK's archive."""

import datetime as dt
import json
import subprocess
from contextlib import nullcontext
from urllib.parse import parse_qs, urlsplit

import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pynetdicom import AE, build_context, evt
from sqlalchemy import select

from hepacs.domain.errors import HepacsError, InputError
from hepacs.settings import Retention
from hepacs.store import jobs, leases
from hepacs.store.tables import Instance, Job, Transfer
from hepacs_service.delivery.actions import resend
from hepacs_service.dicom.fetch import archives
from hepacs_service.dicom.fetch.fetcher import Fetcher, NoRoom
from hepacs_service.dicom.fetch.query import Match, Query
from hepacs_service.housekeeping.retention import clear_expired
from hepacs_workers.phantom import write_study
from tests.support.published import web_server
from tests.support.servers import Orthanc, Server, free_port, is_listening, program
from tests.support.site import SMALL, hepacs

STUDIES = {
    "1.2.1": {
        "PatientID": "A1",
        "AccessionNumber": "N1",
        "StudyDate": "20240110",
        "StudyDescription": "CT Liver",
    },
    "1.2.2": {
        "PatientID": "A1",
        "AccessionNumber": "N2",
        "StudyDate": "20240301",
        "StudyDescription": "Head",
    },
    "1.2.3": {"PatientID": "a1", "AccessionNumber": "N1,N2", "StudyDate": "20240302"},
    "1.2.4": {"PatientID": "Ø&7 %", "AccessionNumber": "N4", "StudyDate": "20250101"},
    "1.2.5": {"PatientID": "A1", "AccessionNumber": "N5", "StudyDate": "20240301", "Modality": "US"},
}


@pytest.fixture(scope="module")
def archived(tmp_path_factory, study):
    """Three images of each study."""
    folder = tmp_path_factory.mktemp("archived")
    for uid, changes in STUDIES.items():
        for number, path in enumerate(study[:3]):
            image = pydicom.dcmread(path)
            del image.StudyDescription
            image.update(changes | {"StudyInstanceUID": uid, "SeriesInstanceUID": f"{uid}.1"})
            image.SpecificCharacterSet, image.SOPInstanceUID = "ISO_IR 192", f"{uid}.1.{number}"
            image.save_as(folder / f"{image.SOPInstanceUID}.dcm", enforce_file_format=True)
    return folder


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory, archived):
    port = free_port()
    with Orthanc(tmp_path_factory.mktemp("orthanc"), port, DefaultEncoding="Utf8") as server:
        server.upload(archived.iterdir())
        server.hepacs_port = port
        yield server


@pytest.fixture
def site_for(quiet_site, orthanc):
    def make(way=None, **listener):
        peer = {"dicomweb": {"url": orthanc.dicomweb_url}} if way == "web" else {}
        return quiet_site(
            pacs_port=orthanc.dicom_port, peer=peer, listener={"port": orthanc.hepacs_port} | listener
        )

    return make


def fetcher_of(site, way=None):
    return Fetcher(site.settings, site.database, site.settings.peers[0], None if way == "web" else way)


def transfers(site):
    with site.database.read() as session:
        return [(each.state, each.arterial_only) for each in session.scalars(select(Transfer))]


def assert_came_as_backfill(site, archived):
    with site.database.read() as session:
        assert session.scalars(select(Job.backfill)).all() == [True]
        kept = [
            pydicom.dcmread(site.settings.data_dir / path) for path in session.scalars(select(Instance.path))
        ]
    assert len(kept) == 3
    assert all(
        each.PixelData == pydicom.dcmread(archived / f"{each.SOPInstanceUID}.dcm").PixelData for each in kept
    )
    # The peer's routing chooses the arterial phase only for what it sends by itself.
    assert transfers(site) == [("released", False)]
    assert not any((site.settings.data_dir / "incoming").iterdir())


@pytest.mark.parametrize("way", ["get", "web"])
def test_a_search_finds_exactly_what_was_named(site_for, way):
    settings = site_for(way).settings

    def found(**conditions):
        return [
            each.study_instance_uid
            for each in archives.find(settings, settings.peers[0], Query(**conditions))
        ]

    assert found(patient_id="A1") == ["1.2.1", "1.2.2"]
    assert found(patient_id="Ø&7 %") == ["1.2.4"]
    assert found(patient_id="A") == found(patient_id="A_") == found(patient_id="%") == []
    assert found(accession_number="N2") == ["1.2.2"]
    assert found(accession_number="N1,N4") == []
    assert found(since=dt.date(2024, 3, 1), until=dt.date(2024, 3, 2)) == ["1.2.2", "1.2.3"]
    assert found(since=dt.date(2024, 1, 1), descriptions=("LIVER", "leber")) == ["1.2.1"]


@pytest.mark.parametrize("way", ["get", "move", "web"])
def test_a_study_comes_whole_each_way(site_for, archived, way):
    with site_for(way).running() as site:
        assert fetcher_of(site, way).fetch("1.2.1") == 1
    assert_came_as_backfill(site, archived)


@pytest.mark.parametrize("way", ["get", "move"])
def test_dcmtk_as_the_archive(quiet_site, archived, tmp_path, way):
    port, storage = free_port(), tmp_path / "storage"
    site = quiet_site(pacs_port=port)
    storage.mkdir()
    subprocess.run([program("dcmqridx"), storage, *archived.iterdir()], check=True)
    (tmp_path / "qr.cfg").write_text(
        f"NetworkTCPPort = {port}\nMaxPDUSize = 16384\nMaxAssociations = 4\n"
        f"HostTable BEGIN\nhepacs = (HEPACS, localhost, {site.port})\nHostTable END\n"
        f"VendorTable BEGIN\nVendorTable END\nAETable BEGIN\nPACS {storage} R (9, 99mb) hepacs\nAETable END\n"
    )
    command = [program("dcmqrscp"), "-c", tmp_path / "qr.cfg"]
    with Server(command, tmp_path / "qr.log", lambda: is_listening(port)), site.running():
        (match,) = archives.find(site.settings, site.settings.peers[0], Query(accession_number="N1"))
        fetcher_of(site, way).fetch(match.study_instance_uid)
    assert_came_as_backfill(site, archived)


def test_live_scans_overtake_and_a_live_send_makes_a_fetched_study_live(site_for, archived):
    site = site_for()
    for uid in ("1.2.1", "1.2.2"):
        fetcher_of(site).fetch(uid)
    site.admit(archived.glob("1.2.4.*"))
    site.admit(archived.glob("1.2.2.*"))
    fetcher_of(site).fetch("1.2.4")
    with site.database.write() as session:
        order = [leases.claim(session, ["gpu"], 60).job_id for _ in range(3)]
        assert not jobs.get(session, 3).backfill
    assert order[-1] == 1


def test_the_command_lists_fetches_and_resumes(site_for):
    site = site_for()
    fetcher_of(site).fetch("1.2.1")
    run = hepacs("fetch", "--patient", " A1", "--since", "1 Jan 2024", "--json", "--config", site.config)
    assert [(each["job"], each["outcome"]) for each in json.loads(run.stdout)] == [
        (1, "known"),
        (2, "fetched"),
    ]
    run = hepacs("fetch", "--accession", "N4", "--dry-run", "--config", site.config)
    assert "listed" in run.stdout and len(site.jobs()) == 2


def test_a_move_with_no_listener_says_so(site_for):
    with pytest.raises(HepacsError, match="needs `hepacs serve`"):
        fetcher_of(site_for(), "move").fetch("1.2.1")


@pytest.mark.parametrize("way", ["get", "web"])
def test_backfill_leaves_room_for_live_scans(site_for, archived, way):
    files = list(archived.glob("1.2.1.*"))
    site = site_for(way, max_spool_gb=1.1 * sum(file.stat().st_size for file in files) / 2**30)
    with pytest.raises(NoRoom):
        fetcher_of(site, way).fetch("1.2.1")
    assert site.jobs() == []
    assert site.admit(files) == 1


def test_a_get_keeps_nothing_of_what_there_is_no_room_for(site_for, tmp_path):
    def keep(_):
        raise NoRoom("full")

    settings = site_for().settings
    (folder := tmp_path / "download").mkdir()
    with pytest.raises(NoRoom):
        archives.download(settings, settings.peers[0], "1.2.1", folder, keep)
    assert not any(folder.iterdir())


def test_a_get_that_reports_no_progress_brings_its_images(quiet_site, archived):
    images = [pydicom.dcmread(path) for path in archived.glob("1.2.1.*")]

    def on_get(event):
        for image in images:
            event.assoc.send_c_store(image)
        yield 0

    archive = AE("PACS")
    archive.add_supported_context(archives.STUDY_ROOT_GET)
    archive.add_supported_context(pydicom.uid.CTImageStorage, scu_role=False, scp_role=True)
    server = archive.start_server(("127.0.0.1", 0), block=False, evt_handlers=[(evt.EVT_C_GET, on_get)])
    try:
        site = quiet_site(pacs_port=server.server_address[1])
        fetcher_of(site, "get").fetch("1.2.1")
    finally:
        archive.shutdown()
    assert site.job()["series"][0]["objects"] == len(images) == 3


def test_a_move_that_loses_an_image_is_not_taken_for_complete(quiet_site, archived):
    images = [pydicom.dcmread(path) for path in archived.glob("1.2.1.*")]
    images[-1].SOPClassUID = pydicom.uid.MRImageStorage  # for which the archive proposes no context

    def on_move(_):
        yield (
            "127.0.0.1",
            site.port,
            {"contexts": [build_context(pydicom.uid.CTImageStorage)], "ae_title": "HEPACS"},
        )
        yield len(images)
        yield from ((0xFF00, image) for image in images)

    archive = AE("PACS")
    archive.add_supported_context(archives.STUDY_ROOT_MOVE)
    server = archive.start_server(("127.0.0.1", 0), block=False, evt_handlers=[(evt.EVT_C_MOVE, on_move)])
    try:
        with quiet_site(pacs_port=server.server_address[1]).running() as site:
            fetcher = fetcher_of(site)
            with pytest.raises(HepacsError, match="could not send 1 "):
                fetcher.fetch("1.2.1")
    finally:
        archive.shutdown()
    assert transfers(site) == [("broken", False)]
    assert not fetcher.has_come("1.2.1")


@pytest.mark.parametrize(("status", "end"), [(200, b"\r\n--b\r\n\r\nDIC"), (206, b"\r\n--b--\r\n")])
def test_half_a_download_enters_nothing(quiet_site, archived, status, end):
    body = b"--b\r\nContent-Type: application/dicom\r\n\r\n" + next(archived.iterdir()).read_bytes() + end
    with web_server(lambda _: (status, {"Content-Type": "multipart/related; boundary=b"}, body)) as url:
        site = quiet_site(peer={"dicomweb": {"url": url}})
        with pytest.raises(HepacsError, match="only a part"):
            fetcher_of(site).fetch("1.2.1")
    assert site.jobs() == []


def test_a_server_that_ignores_keys_and_paging_gives_no_stranger_and_no_loop(quiet_site):
    studies = [
        {"0020000D": {"vr": "UI", "Value": [uid]}, "00100020": {"vr": "LO", "Value": [patient]}}
        for uid, patient in [("1.2", "Ø&limit=7 #%"), ("1.3", "B2"), ("", "Ø&limit=7 #%")]
    ]
    asked = []
    with web_server(lambda path: asked.append(path) or (200, {}, json.dumps(studies).encode())) as url:
        settings = quiet_site(peer={"dicomweb": {"url": url}}).settings
        (match,) = archives.find(settings, settings.peers[0], Query(patient_id="Ø&limit=7 #%"))
    assert parse_qs(urlsplit(asked[0]).query)["PatientID"] == ["Ø&limit=7 #%"]
    assert match.study_instance_uid == "1.2"


@given(st.text('A1*?\\ ,\n"', max_size=3))
def test_text_is_matched_exactly_or_refused(text):
    try:
        query = Query(patient_id=text)
    except InputError:
        assert not text or set(text) & set("*?\\\n")
        return
    assert query.keys() == {"PatientID": text} and not set(text) & set("*?\\")
    assert not query.admits(Match("1.2", text + "1", "", None, "", ()))


@pytest.mark.parametrize("conditions", [{}, {"until": dt.date(2024, 1, 1)}, {"descriptions": ("liver",)}])
def test_the_whole_archive_is_never_asked_for(conditions):
    with pytest.raises(InputError, match="Say what to fetch"):
        Query(**conditions)


def test_a_fetched_study_is_analysed_and_comes_back_after_its_images_were_cleared(
    site_for, orthanc, tmp_path
):
    orthanc.upload(write_study(tmp_path / "study", patient_id="LATER", date=dt.date(2020, 1, 1), **SMALL))
    site = site_for()
    fetch = ["fetch", "--config", site.config]
    hepacs(*fetch, "--patient", "LATER")
    assert site.work()["status"] == "done"
    clear_expired(
        site.settings.model_copy(update={"retention": Retention(chosen_series_days=0)}), site.database
    )
    with site.database.write() as session:
        jobs.retry(session, 1)
    assert "hepacs fetch --job 1" in site.work()["reason"]
    hepacs(*fetch, "--job", 1)
    job = site.work()
    assert (job["status"], len(job["versions"])) == ("done", 1)
    assert not site.deliveries()
    hepacs(*fetch, "--patient", "LATER", "--deliver")
    assert len(site.deliveries(status="pending")) == 6


@pytest.mark.parametrize("release", ["live send", "signature", "resend"])
def test_an_old_fetched_study_s_result_goes_nowhere_until_it_is_wanted(site_for, archived, release):
    site = site_for()
    site.publish(job_id=fetcher_of(site).fetch("1.2.1"))
    assert not site.deliveries()
    if release == "live send":
        site.admit(archived.glob("1.2.1.*"))
    else:
        site.sign() if release == "signature" else site.do(resend)
    assert site.deliveries(status="pending")
    site.publish(2, 1)
    assert len(site.deliveries(status="pending")) == 5


def test_a_fetched_study_that_is_recent_or_first_came_live_is_delivered(
    site_for, orthanc, archived, tmp_path
):
    site = site_for()
    orthanc.upload(write_study(tmp_path, seed=4, patient_id="TODAY", date=dt.date.today(), **SMALL)[:2])
    (match,) = archives.find(site.settings, site.settings.peers[0], Query(patient_id="TODAY"))
    site.admit(archived.glob("1.2.1.*"))
    for uid in ("1.2.1", match.study_instance_uid):
        site.publish(job_id=fetcher_of(site).fetch(uid))
    assert len(site.deliveries(status="pending")) == 10


MORE = "299 pacs: There are 400 additional results that can be requested"
FUZZY = "299 pacs: The fuzzymatching parameter is not supported. Only literal matching has been performed."


@pytest.mark.parametrize(
    ("page", "reach", "uses_offset", "warning", "is_whole"),
    [
        (100, 500, True, MORE, True),
        (100, 500, True, FUZZY, True),
        (100, 100, True, MORE, False),
        (100, 500, False, MORE, False),
        (100, 500, False, f'{FUZZY}, 299 pacs "The number of results exceeded the maximum supported"', False),
        (200, 500, False, "", False),
    ],
)
def test_a_list_that_the_server_cuts_short_is_never_taken_as_whole(
    quiet_site, page, reach, uses_offset, warning, is_whole
):
    def reply(path):
        start = int(parse_qs(urlsplit(path).query)["offset"][0]) * uses_offset
        numbers = range(start, min(start + page, reach))
        studies = [
            {"0020000D": {"vr": "UI", "Value": [f"1.{each}"]}, "00100020": {"vr": "LO", "Value": ["A"]}}
            for each in numbers
        ]
        is_warned = warning == FUZZY or (numbers and numbers[-1] < 499)
        return 200, {"Warning": warning} if is_warned else {}, json.dumps(studies).encode()

    with web_server(reply) as url:
        settings = quiet_site(peer={"dicomweb": {"url": url}}).settings
        if is_whole:
            assert len(archives.find(settings, settings.peers[0], Query(patient_id="A"))) == 500
        else:
            with pytest.raises(HepacsError, match="has more studies"):
                archives.find(settings, settings.peers[0], Query(patient_id="A"))


@pytest.mark.parametrize(
    ("status", "counts", "failed", "cause"),
    [
        (0xB000, {}, ["1.1", "1.2"], "2"),
        (0xB000, {}, [], "some"),
        (0xB000, {"Failed": 0}, ["1.1"], "1"),
        (0x0000, {"Failed": 3}, [], "3"),
        (0x0000, {"Remaining": 4}, [], "4"),
        (0xB000, {"Failed": 0, "Warning": 2}, [], None),
        (0x0000, {}, [], None),
    ],
)
def test_every_sign_of_a_failed_sub_operation_counts(quiet_site, status, counts, failed, cause):
    settings, answer, identifier = quiet_site().settings, pydicom.Dataset(), pydicom.Dataset()
    answer.update({"Status": status} | {f"NumberOf{name}Suboperations": n for name, n in counts.items()})
    identifier.FailedSOPInstanceUIDList = failed
    with pytest.raises(archives.Incomplete, match=f"send {cause} of") if cause else nullcontext():
        archives._check_retrieval(settings, settings.peers[0], [(answer, identifier)])
