"""Storage commitment, with Orthanc and with archives that behave in other ways."""

import threading

import pytest
from pydicom import Dataset
from pynetdicom import AE, build_context, build_role, evt
from pynetdicom.pdu import P_DATA_TF

from hepacs.store.retraction import retract
from hepacs_service.delivery import commitment
from hepacs_service.delivery.commitment import PUSH_MODEL
from tests.support.servers import Orthanc, free_port, wait_for
from tests.support.site import hepacs

INSTANCE = f"{PUSH_MODEL}.1"


@pytest.fixture(autouse=True)
def no_lingering(monkeypatch):
    monkeypatch.setattr("hepacs_service.delivery.outbox._INDEXING_SECONDS", 0)


def report_on(association, request, failure=None):
    report = Dataset()
    report.TransactionUID = request.TransactionUID
    if failure:
        for item in request.ReferencedSOPSequence:
            item.FailureReason = failure
    setattr(
        report, "FailedSOPSequence" if failure else "ReferencedSOPSequence", request.ReferencedSOPSequence
    )
    return association.send_n_event_report(report, 2 if failure else 1, PUSH_MODEL, INSTANCE)[0].Status


def call_back(site, ae_title="PACS"):
    roles = [build_role(PUSH_MODEL, scp_role=True)]
    return AE(ae_title).associate(
        "127.0.0.1", site.port, [build_context(PUSH_MODEL)], "HEPACS", ext_neg=roles
    )


def answering_at_once(new_peer, failure=None):
    """A peer that reports on the same association, and the statuses that its reports get."""
    requests, statuses = {}, []

    def on_action(event):
        requests[event.assoc] = event.action_information
        return 0, None

    def after_response(event):
        if isinstance(event.pdu, P_DATA_TF) and (request := requests.pop(event.assoc, None)):
            threading.Thread(target=lambda: statuses.append(report_on(event.assoc, request, failure))).start()

    peer = new_peer(on_action=on_action)
    peer.server.bind(evt.EVT_PDU_SENT, after_response)
    return peer, statuses


def test_orthanc_commits_and_what_it_lost_is_sent_again(quiet_site, tmp_path, versions, monkeypatch):
    port = free_port()
    with Orthanc(tmp_path / "orthanc", port) as orthanc:
        site = quiet_site(pacs_port=orthanc.dicom_port, peer={"commitment": True}, listener={"port": port})
        site.publish()
        with monkeypatch.context() as later:
            later.setattr("hepacs_service.delivery.outbox._INDEXING_SECONDS", 600)
            with site.running():
                site.wait_for(5, commitment="wanted")
        (lost,) = versions.uids(1, ["report.dcm"])
        orthanc.http.delete(
            orthanc.http.post("/tools/lookup", content=lost).json()[0]["Path"]
        ).raise_for_status()
        site.skip_waits()
        with site.running():
            site.wait_for(5, commitment="committed", status="sent", error=None)
        assert [each["file"] for each in site.deliveries(attempts=2)] == ["report.dcm"]
        assert len(orthanc.http.get("/instances").json()) == 5
    assert hepacs("jobs", "show", 1, "--config", site.config).stdout.count(" committed") == 5


def test_an_answer_on_the_same_association(quiet_site, new_peer, database_url):
    pacs, statuses = answering_at_once(new_peer)
    with quiet_site(peers=[pacs.as_peer(commitment=True)], database_url=database_url).running() as site:
        site.publish()
        site.wait_for(5, commitment="committed")
    assert set(wait_for(lambda: statuses, "our answer to the report")) == {0}


def test_a_file_that_is_never_kept_is_given_up_with_the_reason(quiet_site, new_peer):
    pacs, _ = answering_at_once(new_peer, failure=0x0112)
    with quiet_site(peers=[pacs.as_peer(commitment=True, outputs=["decision"])]).running() as site:
        site.publish()
        (failed,) = site.wait_for(1, commitment="failed", status="sent", attempts=commitment.MOST_SENDS)
    assert failed["error"] == "PACS did not commit to keeping it: no such object."


@pytest.fixture
def asked(quiet_site, new_peer, monkeypatch):
    """A stopped site whose request has had no report yet, and the requests."""
    monkeypatch.setattr(commitment, "_SAME_ASSOCIATION_SECONDS", 0)
    requests = []
    pacs = new_peer(on_action=lambda event: (requests.append(event.action_information) or 0, None))
    peers = [
        pacs.as_peer(commitment=True, outputs=["seg"]),
        pacs.as_peer("OTHER", commitment=True, deliver=False),
    ]
    with quiet_site(peers=peers).running() as site:
        site.publish()
        wait_for(lambda: requests, "the request")
    return site, requests


def test_an_answer_after_a_restart_counts_but_only_from_the_peer_that_was_asked(asked):
    site, (request,) = asked
    with site.running():
        for title, status, state in [("OTHER", 0x0211, "requested"), ("PACS", 0, "committed")]:
            association = call_back(site, title)
            assert report_on(association, request) == status
            association.release()
            assert site.deliveries()[0]["commitment"] == state


def test_a_retracted_file_is_not_sent_again_when_the_peer_reports_it_missing(asked):
    site, (request,) = asked
    site.do(retract)
    with site.running():
        association = call_back(site)
        report_on(association, request, failure=0x0112)
        association.release()
        site.delivered()
    assert site.deliveries(file="seg.dcm")[0]["attempts"] == 1


def test_silence_is_asked_again_under_new_transactions_and_then_shown(asked):
    site, requests = asked
    committer = commitment.Committer(site.settings, site.database, site.settings.peers[0])
    assert not committer.request_next()
    for _ in range(commitment.MOST_REQUESTS):
        site.skip_waits()
        committer.request_next()
    assert len({request.TransactionUID for request in requests}) == commitment.MOST_REQUESTS
    assert "answered none" in site.deliveries(commitment="failed")[0]["error"]


def test_hepacs_grants_no_commitment(asked):
    site, (request,) = asked
    with site.running():
        association = AE("PACS").associate("127.0.0.1", site.port, [build_context(PUSH_MODEL)], "HEPACS")
        assert association.send_n_action(request, 1, PUSH_MODEL, INSTANCE)[0].Status == 0x0110
        association.release()


def test_a_peer_without_the_service_keeps_its_files_and_the_job_says_so(quiet_site, new_peer):
    with quiet_site(peers=[new_peer().as_peer(commitment=True)]).running() as site:
        site.publish()
        site.wait_for(5, status="sent", commitment="failed", error="PACS does not offer storage commitment.")
