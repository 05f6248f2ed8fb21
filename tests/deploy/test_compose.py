"""The compose file as Docker Compose reads it, and its processes run without containers."""

import json
import os
import re
import shutil
import ssl
import stat
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pydicom
import pytest
from prometheus_client.parser import text_string_to_metric_families

from hepacs_workers.phantom import write_study
from tests.support.servers import Orthanc, Server, free_port, is_listening, program, wait_for
from tests.support.site import SMALL, as_new_study


@pytest.fixture
def folder(deploy, tmp_path):
    copy = shutil.copytree(deploy, tmp_path / "deploy", ignore=shutil.ignore_patterns("private")) / "compose"
    subprocess.run([copy / "prepare"], check=True, capture_output=True)
    return copy


@pytest.fixture
def composed(folder, validate):
    def read(*options):
        return json.loads(
            validate(
                "docker-compose",
                *options,
                "config",
                "--format",
                "json",
                cwd=folder,
                env={"HOME": str(folder)},
            )
        )

    return read


def test_each_profile_is_valid_confined_and_holds_no_secret(composed, folder):
    plain, gpu, evaluation = (
        composed(),
        composed("--env-file", "gpu.env"),
        composed("--env-file", "evaluation.env"),
    )
    assert set(plain["services"]) == {"service", "worker", "postgres", "redis"}
    assert set(evaluation["services"]) - set(plain["services"]) == {"orthanc"}
    assert evaluation["volumes"]["data"]["name"] != plain["volumes"]["data"]["name"]
    queues = [
        gpu["services"][name]["environment"]["HEPACS_WORKER__QUEUES"] for name in ("gpu-worker", "worker")
    ]
    assert queues == ['["gpu"]', '["cpu"]']
    for service in (plain["services"]["service"], plain["services"]["worker"]):
        sources = {volume["target"]: volume["source"] for volume in service["volumes"]}
        assert sources[service["environment"]["TZ"]] == "/etc/localtime"
    password = (folder / "private/postgres-password").read_text().strip()
    for project in (plain, gpu, evaluation):
        assert password not in json.dumps(project) and project["networks"]["inner"]["internal"]
        assert all(Path(secret["file"]).stat().st_size for secret in project["secrets"].values())
        for name, service in project["services"].items():
            assert service["cap_drop"] == ["ALL"]
            assert {port["host_ip"] for port in service.get("ports", [])} <= {"127.0.0.1"}
            assert name in ("service", "orthanc") or list(service["networks"]) == ["inner"]
    assert stat.S_IMODE((folder / "private").stat().st_mode) == 0o700
    assert subprocess.run([folder / "prepare"], capture_output=True).returncode == 2
    assert (folder / "private/postgres-password").read_text().strip() == password


def test_the_evaluation_profile_s_processes_take_a_study_from_orthanc_and_back(
    composed, folder, deploy, postgres_server, validate, tmp_path
):
    services = composed("--env-file", "evaluation.env")["services"]
    dicom, console, redis = free_port(), free_port(), free_port()
    # All that differs from the containers: paths, hosts and ports.
    outside = {
        "/run/secrets": folder / "private",
        "/etc/hepacs": folder / "evaluation",
        "/etc/host-localtime": "/usr/share/zoneinfo/Asia/Tokyo",
        "/etc/routing": deploy / "routing",
        "0.0.0.0": "127.0.0.1",
        "8443": console,
    }

    def here(text):
        return re.sub("|".join(map(re.escape, outside)), lambda found: str(outside[found[0]]), text)

    def change(file, inside, instead):
        text = (folder / file).read_text()
        assert inside in text
        (folder / file).write_text(text.replace(inside, instead))

    def process(name, ready):
        environment = {key: here(value) for key, value in services[name]["environment"].items()}
        environment |= {"HEPACS_DATA_DIR": str(tmp_path / "data"), "HEPACS_LISTENER__PORT": str(dicom)}
        command = [sys.executable, "-m", *services[name]["command"]]
        return Server(command, tmp_path / f"{name}.log", ready, env=os.environ | environment)

    own = json.loads(here((folder / "evaluation/orthanc.json").read_text()))
    own |= json.loads((folder / "private/orthanc-users.json").read_text())
    own["DicomModalities"]["hepacs"] |= {"Host": "127.0.0.1", "Port": dicom}
    for key in ("StorageDirectory", "IndexDirectory", "DicomPort", "RemoteAccessAllowed", "Plugins"):
        del own[key]
    orthanc = Orthanc(tmp_path / "orthanc", **own | {"StableAge": 2})
    change("evaluation/hepacs.toml", '"orthanc"\nport = 4242', f'"127.0.0.1"\nport = {orthanc.dicom_port}')
    change("private/database-url", "postgres:5432/hepacs", postgres_server.new_database().partition("@")[2])
    change("private/broker-url", "redis:6379", f"127.0.0.1:{redis}")
    command = [program("redis-server"), *map(here, services["redis"]["command"][1:])]
    web = httpx.Client(
        base_url=f"https://127.0.0.1:{console}",
        verify=ssl.create_default_context(cafile=folder / "private/console.pem"),
        timeout=120,
        trust_env=False,
    )
    files = write_study(tmp_path / "study", **SMALL)
    (knee,) = as_new_study([pydicom.dcmread(files[0])], "KNEE")
    knee.StudyDescription = knee.BodyPartExamined = knee.ProtocolName = "KNEE"
    knee.save_as(tmp_path / "knee.dcm")

    with ExitStack() as running:
        running.enter_context(
            Server(
                [*command, "--bind", "127.0.0.1", "--port", redis],
                tmp_path / "redis.log",
                lambda: is_listening(redis),
            )
        )
        running.enter_context(process("worker", lambda: True))
        running.enter_context(process("service", lambda: is_listening(dicom)))
        running.enter_context(orthanc)
        running.enter_context(web)
        assert orthanc.http.get("/studies").status_code == 401
        orthanc.http.auth = ("admin", own["RegisteredUsers"]["admin"])
        orthanc.upload([tmp_path / "knee.dcm"])
        study = orthanc.upload(files)
        wait_for(lambda: len(orthanc.series(study)) == 7, "the six outputs")
        wait_for(lambda: orthanc.http.get(f"/studies/{study}").json()["IsStable"], "the study to settle")
        subprocess.run(
            [sys.executable, *map(here, services["service"]["healthcheck"]["test"][2:])], check=True
        )
        wait_for(lambda: web.get("/readyz").status_code == 200, "readiness")
        metrics = web.get("/metrics").text
        sent = sum(job["Content"]["InstancesCount"] for job in orthanc.http.get("/jobs?expand").json())
    assert sent == len(files), "the knee, the results or a second copy was routed"
    assert 'hepacs_jobs{status="done"} 1.0' in metrics
    assert not (tmp_path / "data/hepacs.db").exists() and not (tmp_path / "data/broker").exists()

    validate("promtool", "check", "metrics", input=metrics)
    families = {
        each.name: [sample.labels for sample in each.samples]
        for each in text_string_to_metric_families(metrics)
    }
    monitoring = (deploy / "monitoring/alerts.yml").read_text() + (
        deploy / "monitoring/dashboard.json"
    ).read_text().replace('\\"', '"')
    for name, selector in re.findall(r"\b((?:hepacs|process)_\w+)(\{.*?\})?", monitoring):
        assert name in families
        for label, values in re.findall(r'(\w+)=~?"([\w|]+)"', selector):
            # Unsent files have no series while there are none.
            assert name == "hepacs_unsent_files" or set(values.split("|")) <= {
                each[label] for each in families[name]
            }
