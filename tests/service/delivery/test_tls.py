"""TLS in both directions, against DCMTK."""

import shutil
import socket
import ssl
import subprocess

import pytest

from hepacs.domain.errors import HepacsError, InputError
from hepacs_service.dicom.association import echo
from tests.support.servers import Server, free_port, is_listening, program, wait_for


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """`hepacs` and `pacs` are signed by `ca`, and `stranger` by nobody."""
    folder = tmp_path_factory.mktemp("keys")
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    for name, options in {"ca": [], "stranger": [], "hepacs": signed, "pacs": signed}.items():
        command = [
            program("openssl"),
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-subj",
            f"/CN={name}",
        ]
        command += [
            "-addext",
            f"subjectAltName=DNS:{name}.test",
            "-keyout",
            f"{name}.key",
            "-out",
            f"{name}.pem",
        ]
        subprocess.run(command + options, cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def tls_site(quiet_site, keys):
    def make(own="hepacs", key=None, trusts="ca", pacs_port=None, **peer):
        files = {"certificate": f"{own}.pem", "private_key": f"{key or own}.key", "ca_file": f"{trusts}.pem"}
        tls = {name: str(keys / file) for name, file in files.items()} | {"port": free_port()}
        return quiet_site(tls=tls, pacs_port=pacs_port, peer={"tls": True, "tls_name": "pacs.test"} | peer)

    return make


def as_dcmtk(keys, name):
    return ["+tls", keys / f"{name}.key", keys / f"{name}.pem", "+cf", keys / "ca.pem"]


@pytest.fixture
def storescp(keys, tmp_path):
    """It takes only callers with a certificate from `ca`. Gives its port and its folder."""
    port, folder = free_port(), tmp_path / "received"
    folder.mkdir()
    command = [program("storescp"), *as_dcmtk(keys, "pacs"), "-od", folder, port]
    with Server(command, tmp_path / "storescp.log", lambda: is_listening(port)):
        yield port, folder


def test_only_a_caller_with_a_trusted_certificate_may_send(tls_site, keys, versions, caplog):
    with tls_site().running() as site:
        tls_port = site.settings.tls.port

        def send(port, *options):
            command = [
                program("storescu"),
                "-aet",
                "PACS",
                "-aec",
                "HEPACS",
                *options,
                "127.0.0.1",
                str(port),
            ]
            return subprocess.run([*command, *versions.images[:3]], capture_output=True).returncode == 0

        assert not send(tls_port, *as_dcmtk(keys, "stranger"))
        assert not send(tls_port, "+tla", "+cf", keys / "ca.pem")
        assert not send(tls_port)
        assert not send(site.port)
        assert site.jobs() == []
        for cause in ("self-signed certificate", "did not return a certificate", "has to call the TLS port"):
            wait_for(lambda cause=cause: cause in caplog.text, cause, 20)
        # A caller that connects and says nothing blocks nobody.
        with socket.create_connection(("127.0.0.1", tls_port)):
            assert send(tls_port, *as_dcmtk(keys, "pacs"))
        assert site.job()["series"][0]["objects"] == 3


def test_results_go_out_over_tls(tls_site, storescp):
    port, folder = storescp
    with tls_site(pacs_port=port).running() as site:
        site.publish()
        site.wait_for(5, status="sent")
    assert len(list(folder.iterdir())) == 5


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tls_name": "elsewhere.test"}, "TLS with PACS failed: hostname mismatch"),
        ({"trusts": "stranger"}, "TLS with PACS failed: .*certificate"),
        # Under TLS 1.3 the peer's verdict comes after our handshake, and its alert may be lost in the reset.
        ({"own": "stranger"}, "unknown ca|may not trust our certificate"),
        ({"key": "pacs"}, "readable pair"),
        ({"trusts": "missing"}, "tls.ca_file"),
    ],
)
def test_a_failure_names_its_cause(tls_site, storescp, settings, cause):
    site = tls_site(pacs_port=storescp[0], **settings)
    with pytest.raises(HepacsError, match=cause):
        echo(site.settings, site.settings.peers[0])


def test_a_tls_peer_is_never_called_in_the_clear(quiet_site, tls_site, new_peer):
    with pytest.raises(InputError, match=r"\[tls\] section"):
        quiet_site(peer={"tls": True})
    site = tls_site(pacs_port=new_peer().port)
    with pytest.raises(HepacsError):
        echo(site.settings, site.settings.peers[0])


def test_the_listener_shows_a_renewed_certificate_at_once_and_outlasts_half_a_renewal(
    quiet_site, keys, tmp_path
):
    own = {"certificate": tmp_path / "own.pem", "private_key": tmp_path / "own.key"}
    caller = ssl.create_default_context(cafile=keys / "ca.pem")
    caller.check_hostname = False
    caller.load_cert_chain(keys / "pacs.pem", keys / "pacs.key")

    def install(name, *parts):
        for part in parts:
            shutil.copy(keys / f"{name}{own[part].suffix}", own[part])

    def shown():
        with caller.wrap_socket(socket.create_connection(("127.0.0.1", tls["port"]))) as connection:
            return connection.getpeercert()["subject"][0][0][1]

    install("hepacs", *own)
    tls = {name: str(path) for name, path in own.items()} | {
        "ca_file": str(keys / "ca.pem"),
        "port": free_port(),
    }
    with quiet_site(tls=tls).running():
        install("pacs", "certificate")
        assert shown() == "hepacs"
        install("pacs", "private_key")
        assert shown() == "pacs"
