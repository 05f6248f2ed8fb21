"""Real servers for tests, each on a free loopback port."""

import datetime as dt
import glob
import ipaddress
import json
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from hepacs_service.demo.ports import free_port, is_listening

_DICOMWEB_PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")


def wait_for(condition, what, seconds=240):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what} after {seconds} s"
        time.sleep(0.1)
    return value


def program(name):
    """A system program. pynetdicom's scripts of the same names, in the virtual environment, won't do."""
    folders = [
        str(Path(__file__).parents[2] / ".cache/validators" / each) for each in ("bin", "node_modules/.bin")
    ]
    folders += ["/usr/bin", "/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin"]
    path = shutil.which(name, path=os.pathsep.join(folders + glob.glob("/usr/lib/postgresql/*/bin")))  # noqa: PTH207
    if path is None:
        pytest.skip(f"{name} is not installed")
    return path


def self_signed(file, days=90, address="127.0.0.1"):
    """A PEM file with a certificate that ends in so many days, and its key."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={file.stem}")
    end = dt.datetime.now(dt.UTC) + dt.timedelta(days)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, end - dt.timedelta(365), end)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
    certificate, pem = (
        draft.add_extension(names, False).sign(key, hashes.SHA256()),
        serialization.Encoding.PEM,
    )
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(certificate.public_bytes(pem) + secret)
    return file


class Server:
    """A process that can be killed and started again."""

    def __init__(self, command, log, ready, **popen):
        self.command, self.log, self.ready, self.popen = [str(part) for part in command], log, ready, popen
        self.process = None

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, **self.popen)

        def is_up():
            assert self.process.poll() is None, f"{self.command[0]} stopped:\n{self.log.read_text()[-3000:]}"
            return self.ready()

        wait_for(is_up, f"{self.command[0]} to start")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(60)
        finally:
            self.kill()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


class Orthanc(Server):
    """A PACS called PACS. It knows hepacs as the modality `hepacs`."""

    def __init__(self, folder, hepacs_port=11112, plugins=(), **settings):
        folder.mkdir(parents=True, exist_ok=True)
        self.dicom_port, http_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{http_port}"
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        configuration = {
            "StorageDirectory": str(folder / "storage"),
            "IndexDirectory": str(folder / "storage"),
            "HttpPort": http_port,
            "RemoteAccessAllowed": False,
            "AuthenticationEnabled": False,
            "DicomAet": "PACS",
            "DicomPort": self.dicom_port,
            # Orthanc binds every interface, so it is told to take nobody but hepacs on loopback.
            "DicomAlwaysAllowEcho": False,
            "DicomAlwaysAllowStore": False,
            "DicomCheckModalityHost": True,
            "DicomModalities": {"hepacs": ["HEPACS", "127.0.0.1", hepacs_port]},
            "SyncStorageArea": False,
            "Plugins": [str(_DICOMWEB_PLUGIN)] * _DICOMWEB_PLUGIN.exists() + list(plugins),
        } | settings
        (folder / "orthanc.json").write_text(json.dumps(configuration))
        command = [program("Orthanc"), folder / "orthanc.json"]
        super().__init__(command, folder / "orthanc.log", lambda: is_listening(http_port))

    @property
    def dicomweb_url(self):
        if not _DICOMWEB_PLUGIN.exists():
            pytest.skip("Orthanc's DICOMweb plug-in is not installed")
        return f"{self.url}/dicom-web"

    def upload(self, paths):
        """Store files, and give Orthanc's id of their study."""
        for path in paths:
            answer = self.http.post("/instances", content=Path(path).read_bytes()).raise_for_status().json()
        return answer["ParentStudy"]

    def send(self, resource):
        self.http.post("/modalities/hepacs/store", json={"Resources": [resource]}).raise_for_status()

    def series(self, study):
        return self.http.get(f"/studies/{study}/series").raise_for_status().json()


class Redis(Server):
    def __init__(self, folder, certificate=None):
        folder.mkdir(parents=True, exist_ok=True)
        port = free_port()
        self.url = f"redis{'s' * bool(certificate)}://127.0.0.1:{port}/0"
        command = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
        if certificate:
            command += ["--port", 0, "--tls-port", port, "--tls-auth-clients", "no"]
            command += ["--tls-cert-file", certificate, "--tls-key-file", certificate]
        super().__init__(command, folder / "redis.log", lambda: is_listening(port), cwd=folder)


class Postgres(Server):
    def __init__(self, folder):
        # PostgreSQL refuses to run as root.
        owner = {"user": "postgres", "cwd": folder} if os.geteuid() == 0 else {"cwd": folder}
        if "user" in owner:
            shutil.chown(folder, "postgres")
        initdb = [program("initdb"), "-D", folder / "data", "-U", "hepacs", "-A", "trust", "-E", "UTF8", "-N"]
        subprocess.run(initdb, check=True, capture_output=True, **owner)
        self.port = free_port()
        self._address = ["-h", "127.0.0.1", "-p", str(self.port)]
        command = [program("postgres"), "-D", folder / "data", "-k", "", *self._address]
        super().__init__(command, folder / "postgres.log", self._accepts, **owner)

    def _accepts(self):
        return subprocess.run([program("pg_isready"), "-q", *self._address]).returncode == 0

    def new_database(self):
        """The URL of an empty database."""
        name = f"test_{time.monotonic_ns()}"
        subprocess.run([program("createdb"), *self._address, "-U", "hepacs", name], check=True)
        return f"postgresql://hepacs@127.0.0.1:{self.port}/{name}"

    def stop(self):
        # SIGQUIT is PostgreSQL's crash: no checkpoint, and no waiting for clients.
        self.process.send_signal(3)
        return self.process.wait(60)


@contextmanager
def postgres():
    """A running server, in a folder that its user can enter, unlike pytest's."""
    with tempfile.TemporaryDirectory(prefix="hepacs-postgres-") as folder, Postgres(Path(folder)) as server:
        yield server


@contextmanager
def pgbouncer(server):
    """Gives the port of a pooler in transaction mode, which takes its server connections in turn."""
    port, owner = free_port(), {"user": "postgres"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(prefix="hepacs-pgbouncer-") as name:
        (folder := Path(name)).chmod(0o755)
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port} user=hepacs\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
        )
        command = [program("pgbouncer"), folder / "pgbouncer.ini"]
        with Server(command, folder / "log", lambda: is_listening(port), cwd=folder, **owner):
            yield port
