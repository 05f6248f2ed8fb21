import json
import socket

import pytest
from filelock import FileLock
from sqlalchemy import text

from hepacs.models.bundle import Bundle
from hepacs.models.registry import Registry, shipped_bundles
from hepacs.settings import Settings
from hepacs.store import heartbeats
from hepacs.store.base import now
from hepacs.store.database import Database
from hepacs_service import doctor
from hepacs_workers.stages.segment.engines import has_nvidia_driver
from tests.support.servers import Redis, free_port, self_signed
from tests.support.shell import hepacs_here
from tests.support.site import Site


def examined(config, status):
    outcomes = json.loads(hepacs_here("doctor", "--json", "--config", config, status=status))
    assert all(each["remedy"] for each in outcomes if each["state"] == "fault")
    return {each["check"]: f"{each['state']}: {each['found']}" for each in outcomes}


@pytest.fixture
def without_models(monkeypatch):
    for check in ("_models", "_device"):
        monkeypatch.setattr(doctor, check, lambda _: "Not looked at.")


def test_a_sound_site_has_no_fault(new_site, tmp_path):
    with Redis(tmp_path / "redis") as redis:
        site = new_site(broker_url=redis.url)
        with FileLock(site.settings.service_lock):
            with site.database.write() as session:
                heartbeats.beat(session, ["gpu", "cpu"], "cpu", now())
            found = examined(site.config, status=0)
    assert list(found) == [
        "settings",
        "spool",
        "database",
        "broker",
        "service",
        "models",
        "device",
        "peer PACS",
    ]
    assert all(each.startswith("ok") for name, each in found.items() if name != "device"), found
    assert found["service"] == "ok: It runs, and workers segment on cpu."


def test_every_fault_is_found_in_one_run_and_no_secret_is_shown(tmp_path, without_models):
    closed = f"127.0.0.1:{free_port()}"
    (tmp_path / "hepacs.toml").write_text(
        f"""database_url = "postgresql://u:hunter2@{closed}/d"
        broker_url = "redis://:hunter2@{closed}/0"
        listener = {{port = {(taken := free_port())}, min_free_disk_mb = 999999999}}
        console = {{port = {free_port()}, tls_certificate = "absent.pem"}}
        peers = [{{ae_title = "PACS", host = "127.0.0.1", port = {free_port()}}}]
        hl7.send_to = {{host = "127.0.0.1", port = {free_port()}}}
        fhir = {{url = "http://{closed}", identifier_system = "s", token = "hunter2"}}"""
    )
    with socket.create_server(("127.0.0.1", taken)):
        found = examined(tmp_path / "hepacs.toml", status=1)
    causes = {
        "spool": "images are refused",
        "database": "cannot be used",
        "broker": "refused",
        "service": "[listener] cannot listen",
        "certificates": "tls_key cannot be used",
        "peer PACS": "does not answer",
        "HL7 receiver": "refused",
        "FHIR server": "cannot be reached",
    }
    for check, cause in causes.items():
        assert found[check].startswith("fault") and cause in found[check], found[check]
    assert "hunter2" not in str(found)
    assert [path.name for path in tmp_path.iterdir()] == ["hepacs.toml"]


def test_a_spool_without_its_database_is_a_fault_and_none_is_created(tmp_path, without_models):
    (image := tmp_path / "hepacs-data/spool/hour/a.dcm").parent.mkdir(parents=True)
    image.touch()
    (tmp_path / "hepacs-data").chmod(0o755)
    (tmp_path / "hepacs.toml").write_text(f"listener.port = {free_port()}\nconsole.port = {free_port()}")
    found = examined(tmp_path / "hepacs.toml", status=1)
    assert "may be the wrong one" in found["database"] and "chmod o=" in found["spool"]
    assert found["settings"].startswith("note: There are no [[peers]]")
    assert [path.name for path in (tmp_path / "hepacs-data").iterdir()] == ["spool"]


@pytest.mark.skipif(has_nvidia_driver(), reason="a GPU may work here")
def test_a_damaged_bundle_and_a_missing_gpu(tmp_path):
    site = Site(tmp_path, peers=[], worker={"device": "cuda"})
    (tmp_path / "bundle").mkdir()
    (tmp_path / "bundle/CARD.md").write_text("as sealed")
    bundle = Bundle.seal(
        tmp_path / "bundle", shipped_bundles()[0].manifest.model_copy(update={"version": "9"})
    )
    Registry(site.settings.models_dir).activate([bundle])
    next(site.settings.models_dir.glob("*/*/CARD.md")).write_text("changed")
    site.database.engine.dispose()
    site.database.file.write_text("no database" * 100)
    found = examined(site.config, status=1)
    assert found["database"].startswith("fault")
    assert "fails its checksum" in found["models"] and "no NVIDIA driver" in found["device"]


def test_a_role_that_may_not_make_the_tables_is_a_fault(tmp_path, postgres_server, without_models):
    url = postgres_server.new_database()
    with Database(Settings(database_url=url), as_found=True).write() as session:
        session.execute(text("CREATE ROLE doctor_s_guest LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC"))
    ports = f"listener.port = {free_port()}\nconsole.port = {free_port()}\n"
    for role, status, found in (("hepacs", 0, "still empty"), ("doctor_s_guest", 1, "database's owner")):
        as_role = url.replace("hepacs@", f"{role}@")
        (config := tmp_path / "hepacs.toml").write_text(f'{ports}database_url = "{as_role}"')
        assert found in examined(config, status)["database"]


def test_the_wrong_user_is_not_told_to_mend_something_else(tmp_path, monkeypatch):
    def refused(_):
        raise PermissionError(13, "Permission denied", "models/activations.json")

    monkeypatch.setattr(Registry, "active", refused)
    monkeypatch.setattr(doctor, "_service", lambda _: "Not looked at.")
    monkeypatch.chdir(tmp_path)
    outcomes = {each["check"]: each for each in json.loads(hepacs_here("doctor", "--json", status=1))}
    assert "activations.json" in outcomes["models"]["found"]
    assert "service's user" in outcomes["models"]["remedy"]


@pytest.mark.parametrize(("days", "status", "found"), [(31, 0, "ok"), (29, 0, "note"), (-1, 1, "fault")])
def test_a_certificate_s_end_is_announced(tmp_path, without_models, days, status, found):
    certificate = str(self_signed(tmp_path / "console.pem", days))
    site = Site(tmp_path, peers=[], console={"tls_certificate": certificate})
    assert examined(site.config, status)["certificates"].startswith(found)
