import socket
import ssl

import pytest
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from hepacs.domain.errors import HepacsError, InputError
from hepacs.settings import Console
from hepacs_service.console.guard import Guard
from tests.support.console import add_user, client, console_site
from tests.support.servers import self_signed
from tests.support.site import Site


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "hepacs.invalid"])
def test_settings_that_would_serve_the_network_in_the_clear_are_refused(tmp_path, host):
    with pytest.raises(InputError, match="needs tls_certificate or tls_proxy"):
        Site(tmp_path, console={"host": host})


def test_tls(tmp_path):
    certificate, key = self_signed(tmp_path / "console.pem", days=10), tmp_path / "key.pem"
    key.write_text(certificate.read_text().partition("END CERTIFICATE-----")[2])
    with console_site(tmp_path, console={"tls_certificate": certificate.name, "tls_key": key.name}) as site:
        http = client(site, add_user(site, "admin"), verify=ssl.create_default_context(cafile=certificate))
        page = http.get("/jobs").raise_for_status()
        assert page.url.scheme == "https" and "Strict-Transport-Security" in page.headers
        (cookie,) = http.cookies.jar
        assert cookie.secure and cookie.name.startswith("__Host-")
        assert "console.tls_certificate expires on" in http.get("/health").text
        assert 'certificate_expiry_seconds{setting="console.tls_certificate"} 86' in http.get("/metrics").text
    with (
        pytest.raises(InputError, match="not a certificate"),
        console_site(tmp_path, console={"tls_certificate": key.name}),
    ):
        pass


def test_behind_a_proxy_only_the_proxy_gets_in_and_is_believed():
    async def says_who_called(scope, receive, send):
        await PlainTextResponse(scope["client"][0])(scope, receive, send)

    def answer(caller, path="/jobs"):
        # Called within this process: the addresses are only labels.
        guard = Guard(says_who_called, Console(host="0.0.0.0", tls_proxy=["192.0.2.0/28"]))
        headers = {"X-Forwarded-For": "192.0.2.200", "X-Forwarded-Proto": "https"}
        response = TestClient(guard, client=(caller, 1)).get(path, headers=headers)
        return response.text if response.is_success else response.status_code

    assert answer("192.0.2.5") == "192.0.2.200"
    assert answer("192.0.2.99") == 403
    assert answer("192.0.2.99", "/metrics") == "192.0.2.99"
    assert answer("127.0.0.1") == "127.0.0.1"


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with (
            pytest.raises(HepacsError, match=f"cannot listen on 127.0.0.1:{port}"),
            console_site(tmp_path, console={"port": port}),
        ):
            pass
