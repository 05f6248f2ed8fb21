"""Who gets what, and what happens when a destination is away or says no."""

import os
import socket
from functools import partial

import pytest
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian, SegmentationStorage

from hepacs.domain.errors import HepacsError, InputError
from hepacs.store import jobs
from hepacs.store.base import after, now
from hepacs.store.notifications import Work, next_due
from hepacs.store.retraction import retract
from hepacs.store.tables import Delivery, Job, Lane, StoredResult, Study
from hepacs_service.delivery.actions import resend, sign_off
from hepacs_service.delivery.destination import USUAL_TRIES
from hepacs_service.delivery.dicom import dicom_peer
from hepacs_service.delivery.outbox import Outbox
from hepacs_service.delivery.sender import Sender
from hepacs_service.dicom.association import echo
from tests.support.published import FIVE
from tests.support.reports import dciodvfy_errors
from tests.support.servers import free_port


def sender_of(site):
    return Sender(site.settings, site.database, dicom_peer(site.settings, site.settings.peers[0]))


def drain(site):
    sender = sender_of(site)
    while sender.deliver_next():
        pass


def test_each_destination_gets_its_own_outputs_and_some_only_after_sign_off(
    quiet_site, new_peer, versions, database_url
):
    research, clinic, silent = new_peer(), new_peer(), new_peer()
    peers = [
        research.as_peer(outputs=["seg"]),
        clinic.as_peer("CLINIC", outputs=["decision", "report"], after_sign_off=True),
        silent.as_peer("SCANNER", deliver=False),
    ]
    with quiet_site(peers=peers, database_url=database_url, organization="St Elsewhere").running() as site:
        site.publish()
        site.wait_for(1, status="sent")
        assert [each["file"] for each in site.deliveries(status="held")] == ["decision.dcm", "report.dcm"]
        assert not clinic.received
        site.sign()
        site.wait_for(4, status="sent")
    assert set(research.uids[:1]) == versions.uids(1, ["seg.dcm"])
    assert ", verified," in research.received[1].SeriesDescription
    assert [(each.Modality, each.VerificationFlag) for each in clinic.received] == [
        ("SR", "VERIFIED"),
        ("DOC", "VERIFIED"),
    ]
    observer = clinic.received[0].VerifyingObserverSequence[0]
    assert (observer.VerifyingObserverName, observer.VerifyingOrganization) == ("Reader^Rita", "St Elsewhere")
    assert not silent.received
    assert dciodvfy_errors(next(site.settings.data_dir.rglob("verified.dcm"))) == []


def test_only_the_current_finished_result_is_signed_and_only_once(quiet_site):
    site = quiet_site()
    site.publish()
    site.publish(2, 1)
    with site.database.write() as session, pytest.raises(InputError, match="no longer the current"):
        sign_off(session, 1, 1, "Reader", site.settings)
    with site.database.write() as session:
        jobs.retry(session, 1)
        revision = jobs.get(session, 1).revision
    site.sign()
    with site.database.read() as session:
        # A retry that was under way has lost its leave to replace the report.
        assert jobs.get(session, 1).review["replaces_result"] is None
        assert jobs.get(session, 1).revision > revision
    with pytest.raises(InputError, match="already signed"):
        site.sign()
    site.publish("notice", 1)
    with pytest.raises(InputError, match="finished result"):
        site.sign()


@pytest.mark.parametrize(
    "syntaxes", [[ImplicitVRLittleEndian, ExplicitVRLittleEndian], [ImplicitVRLittleEndian]], ids=len
)
def test_files_go_as_their_very_bytes_unless_the_peer_takes_only_implicit_vr(
    quiet_site, new_peer, versions, syntaxes
):
    came = []
    pacs = new_peer(
        syntaxes=syntaxes, answer=lambda event: came.append(event.request.DataSet.getvalue()) or 0
    )
    site = quiet_site(peers=[pacs.as_peer()])
    site.publish()
    drain(site)
    assert set(pacs.uids) == versions.uids(1)
    same = [(versions[1] / name).read_bytes().endswith(each) for name, each in zip(FIVE, came, strict=True)]
    assert same == [ExplicitVRLittleEndian in syntaxes] * 5


def test_a_notice_goes_only_to_those_who_want_it(quiet_site, new_peer):
    site = quiet_site(
        peers=[
            new_peer().as_peer(notices=False),
            new_peer().as_peer("CLINIC", after_sign_off=True),
            new_peer().as_peer("OTHER"),
        ]
    )
    site.publish("notice")
    assert [(each["destination"], each["file"]) for each in site.deliveries()] == [("OTHER", "notice.dcm")]


def test_shadow_mode_sends_nothing_not_even_what_was_queued_before(quiet_site, new_peer, tmp_path):
    pacs = new_peer()
    settings = {"peers": [pacs.as_peer()], "hl7": {"send_to": {"host": "127.0.0.1", "port": free_port()}}}
    quiet_site(tmp_path, **settings).publish()
    with quiet_site(tmp_path, shadow=True, **settings).running() as site:
        site.publish(job_id=site.admit(site.versions.images[:1], StudyInstanceUID="1.2.3"))
        site.sign(2)
        with pytest.raises(InputError, match="shadow"):
            site.do(resend)
    assert site.job()["versions"][0]["deliveries"] == []
    assert [each["attempts"] for each in site.deliveries()] == [0] * 6
    assert not pacs.received


def test_a_peer_that_was_switched_off_gets_nothing_more_but_its_retraction(quiet_site, new_peer, tmp_path):
    pacs = new_peer()
    site = quiet_site(tmp_path, peers=[pacs.as_peer(outputs=["seg"])])
    site.publish()
    drain(site)
    site.publish(2, 1)
    site = quiet_site(tmp_path, peers=[pacs.as_peer(deliver=False)])
    drain(site)
    site.do(retract)
    drain(site)
    assert [each.Modality for each in pacs.received] == ["SEG", "KO"]


def test_a_peer_that_hangs_or_is_dead_delays_no_other(quiet_site, new_peer):
    alive = new_peer()
    with socket.create_server(("127.0.0.1", 0)) as mute:
        ports = {"MUTE": mute.getsockname()[1], "DEAD": free_port()}
        peers = [{"ae_title": name, "host": "127.0.0.1", "port": port} for name, port in ports.items()]
        with quiet_site(peers=[*peers, alive.as_peer()]).running() as site:
            site.publish()
            site.wait_for(5, status="sent", destination="PACS")
            assert len(site.deliveries(destination="MUTE", attempts=0)) == 5
            site.wait_for(5, error=f"DEAD does not answer at 127.0.0.1:{ports['DEAD']}.", status="pending")
            mute.close()


def test_an_outage_backs_off_uses_up_no_tries_and_ends_for_all_at_once(quiet_site, new_peer, versions):
    port = free_port()
    site = quiet_site(pacs_port=port)
    site.publish()
    sender = sender_of(site)
    for _ in range(USUAL_TRIES + 1):
        site.skip_waits()
        assert sender.deliver_next()
    assert not sender.deliver_next()
    answers = iter([0, 0, 0, 0, 0, 0xC000])
    pacs = new_peer(port=port, answer=lambda _: next(answers, 0))
    site.publish(2, site.admit(versions.images[:1], StudyInstanceUID="1.2.3"))
    assert sender.deliver_next() and sender.deliver_next()
    assert len(pacs.received) == 9
    assert [each["file"] for each in site.deliveries(status="pending")] == ["seg.dcm"]


def test_a_peer_that_rejects_a_class_gets_the_rest_and_the_job_shows_it(quiet_site, new_peer, versions):
    pacs = new_peer(without=[SegmentationStorage])
    site = quiet_site(peers=[pacs.as_peer()])
    site.publish()
    drain(site)
    assert set(pacs.uids) == versions.uids(1, FIVE[1:])
    (refused,) = site.deliveries(status="refused")
    assert refused["error"] == "PACS does not take Segmentation Storage."


@pytest.mark.parametrize(
    ("status", "ends_as"), [(0xB000, "sent"), (0x0111, "sent"), (0xA700, "pending"), (0xC000, "refused")]
)
def test_what_each_status_leads_to(quiet_site, new_peer, status, ends_as):
    site = quiet_site(peers=[new_peer(answer=lambda _: status).as_peer(outputs=["decision"])])
    site.publish()
    for _ in range(USUAL_TRIES):
        site.skip_waits()
        drain(site)
    assert [each["status"] for each in site.deliveries()] == [ends_as]


def test_a_file_that_makes_the_peer_abort_or_is_lost_holds_up_no_other(quiet_site, new_peer):
    def abort_on_seg(event):
        if event.request.AffectedSOPClassUID == SegmentationStorage:
            event.assoc.abort()
        return 0

    site = quiet_site(peers=[new_peer(answer=abort_on_seg).as_peer()])
    site.publish()
    next(site.settings.data_dir.rglob("report.dcm")).unlink()
    os.truncate(next(site.settings.data_dir.rglob("decision.dcm")), 170)
    drain(site)
    errors = {each["file"]: each["error"] for each in site.deliveries(status="pending")}
    assert errors.keys() == {"seg.dcm", "decision.dcm", "report.dcm"}
    assert "broke off" in errors["seg.dcm"]
    assert all("cannot be read" in errors[each] for each in ("decision.dcm", "report.dcm"))


def test_a_new_version_cancels_the_old_and_a_resend_keeps_the_uids(quiet_site, new_peer, versions):
    pacs = new_peer()
    site = quiet_site(peers=[pacs.as_peer()])
    site.publish()
    site.publish(2, 1)
    drain(site)
    assert site.do(resend) == 5
    drain(site)
    assert pacs.received[:5] == pacs.received[5:]
    assert set(pacs.uids) == versions.uids(2)


@pytest.mark.parametrize("is_sent_live_too", [False, True])
def test_live_results_go_before_fetched_ones(quiet_site, new_peer, versions, is_sent_live_too):
    pacs = new_peer()
    site = quiet_site(peers=[pacs.as_peer()])
    fetched = site.admit(versions.images[:2])
    with site.database.write() as session:
        jobs.get(session, fetched).backfill = True
    site.publish(1, fetched)
    site.publish(2, site.admit(versions.images[:1], StudyInstanceUID="1.2.3"))
    if is_sent_live_too:
        site.admit(versions.images[:2])
    drain(site)
    assert set(pacs.uids[:5]) == versions.uids(1 if is_sent_live_too else 2)


@pytest.mark.parametrize("delay", [-60, 60], ids=["due", "put off"])
def test_finding_the_next_result_takes_no_longer_behind_a_backlog(quiet_site, delay):
    site, steps = quiet_site(), []
    rows = Outbox(dicom_peer(site.settings, site.settings.peers[0]), site.settings.data_dir)
    result = {"version": 1, "status": "done", "is_current": True, "fingerprint": "", "document": {}}
    delivery = {"destination": "PACS", "status": "pending", "lane": Lane.BACKFILL, "due_at": after(delay)}
    for numbers in (range(10), range(10, 300)):
        with site.database.write() as session:
            for number in map(str, numbers):
                files = [Delivery(file=name, **delivery) for name in FIVE]
                stored = StoredResult(folder=number, deliveries=files, **result)
                study = Study(study_instance_uid=number, patient_id=number, sender="PACS")
                session.add(Job(study=study, status="done", results=[stored]))
        with site.database.read() as session:
            # SQLite counts its own steps.
            steps.append(counted := [])
            driver = session.connection().connection.driver_connection
            driver.set_progress_handler(partial(counted.append, 1), 1)
            assert len(rows.next_items(session)) == (5 if delay < 0 else 0)
            assert next_due(session, Work.OUTBOX, now()) == (None if delay < 0 else delivery["due_at"])
            driver.set_progress_handler(None, 1)
    assert len(steps[1]) <= len(steps[0])


def test_a_rejection_note_that_cannot_be_written_holds_up_no_other_job(quiet_site, new_peer, versions):
    pacs = new_peer()
    site = quiet_site(peers=[pacs.as_peer(outputs=["seg"])])
    site.publish()
    drain(site)
    site.do(retract)
    os.truncate(next(site.settings.data_dir.rglob("seg.dcm")), 154)
    site.publish(2, site.admit(versions.images[:1], StudyInstanceUID="1.2.3"))
    drain(site)
    assert len(pacs.received) == 2
    assert [each["file"] for each in site.deliveries(status="pending")] == ["rejection-1.dcm"]


def test_echo_names_the_cause(quiet_site, new_peer):
    pacs = new_peer()
    settings = quiet_site(
        peers=[pacs.as_peer(), pacs.as_peer("WRONG"), pacs.as_peer("OFF", port=free_port())]
    ).settings
    pacs.entity.require_called_aet = True
    echo(settings, settings.peer("PACS"))
    with pytest.raises(HepacsError, match="WRONG rejected the association: Called AE title"):
        echo(settings, settings.peer("WRONG"))
    with pytest.raises(HepacsError, match="OFF does not answer"):
        echo(settings, settings.peer("OFF"))
