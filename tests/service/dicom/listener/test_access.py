import pytest

from hepacs.settings import Peer
from hepacs_service.dicom.listener.access import may_send_from
from tests.support.spool import stored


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


def test_a_host_name_that_is_none_admits_nobody():
    assert not may_send_from(Peer(ae_title="PACS", host="pacs..example"), "127.0.0.1")
