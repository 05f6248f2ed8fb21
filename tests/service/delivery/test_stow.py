"""Delivery by STOW-RS."""

import json

import pytest

from hepacs.domain.errors import HepacsError, InputError
from hepacs.store.retraction import retract
from hepacs_service.delivery.dicom import dicom_peer
from hepacs_service.delivery.sender import Sender
from hepacs_service.dicom.association import echo
from tests.support.published import FIVE, web_server
from tests.support.servers import Orthanc


def test_orthanc_gets_the_same_bytes_and_then_the_rejection_note(quiet_site, tmp_path, versions):
    with Orthanc(
        tmp_path / "orthanc", AuthenticationEnabled=True, RegisteredUsers={"hepacs": "sesame"}
    ) as orthanc:
        orthanc.http.auth = ("hepacs", "sesame")
        web = {"url": orthanc.dicomweb_url, "user": "hepacs"}
        peers = [
            {"ae_title": "WEB", "dicomweb": web | {"password": "sesame"}},
            {"ae_title": "LOCKED", "dicomweb": web | {"password": "wrong"}},
        ]
        with quiet_site(peers=peers).running() as site:
            site.publish()
            site.wait_for(5, status="sent")
            site.wait_for(5, status="pending", error="LOCKED answered HTTP 401: Unauthorized.")
            stored = {
                orthanc.http.get(f"/instances/{each}/file").content
                for each in orthanc.http.get("/instances").json()
            }
            assert stored == {(versions[1] / name).read_bytes() for name in FIVE}
        assert site.do(retract) == ["WEB"]
        with site.running():
            site.wait_for(6, status="sent")
        assert len(orthanc.http.get("/instances").json()) == 6
        echo(site.settings, site.settings.peer("WEB"))
        with pytest.raises(HepacsError, match="401"):
            echo(site.settings, site.settings.peer("LOCKED"))


def failure(reason):
    return json.dumps(
        {"00081198": {"vr": "SQ", "Value": [{"00081197": {"vr": "US", "Value": [reason]}}]}}
    ).encode()


@pytest.mark.parametrize(
    ("reply", "status", "error"),
    [
        ((200, {}, b"<html>Please sign in</html>"), "pending", "not DICOM JSON"),
        ((200, {}, b"{}"), "pending", "confirmed no object"),
        ((302, {"Location": "/elsewhere"}, b""), "pending", "HTTP 302"),
        ((202, {}, failure(0xA700)), "pending", "A700"),
        ((409, {}, failure(0x0122)), "refused", "0122"),
        ((409, {}, failure(0xB006)), "pending", "B006"),
        ((202, {}, failure(0x0107)), "pending", "0107"),
        ((409, {}, failure(0x0111)), "sent", ""),
    ],
)
def test_only_a_confirmation_counts_as_delivered(quiet_site, reply, status, error):
    with web_server(lambda _: reply) as url:
        site = quiet_site(peers=[{"ae_title": "WEB", "dicomweb": {"url": url}, "outputs": ["decision"]}])
        site.publish()
        Sender(site.settings, site.database, dicom_peer(site.settings, site.settings.peers[0])).deliver_next()
    (delivery,) = site.deliveries(status=status, attempts=1)
    assert error in (delivery["error"] or "")


def test_a_password_never_crosses_the_network_in_the_clear(quiet_site):
    with pytest.raises(InputError, match="only over https"):
        quiet_site(peer={"dicomweb": {"url": "http://pacs.example/web", "user": "a", "password": "b"}})
