"""Each file of deploy/ against its own validator. test_compose.py runs what it can of them."""

import json
import re
import shutil
import sys
import tomllib
from itertools import chain

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def test_the_dockerfile(deploy, validate):
    assert validate("dockerfile-utils", "lint", deploy / "Dockerfile") == ""
    stages = {}
    for stage in re.split(r"(?m)^FROM ", (deploy / "Dockerfile").read_text())[1:]:
        parent, _, name = stage.split()[:3]
        assert parent in stages or re.search(r":\d+\.\d+\.\d+-", parent), f"{parent} is not pinned"
        stages[name] = stages.get(parent, "") + stage
    for image in ("cpu", "cuda"):
        assert re.findall(r"(?m)^USER (.*)", stages[image])[-1] == "10001:10001"
        assert "pyradiomics" in stages[f"build-{image}"] and "constraints.txt" in stages[f"build-{image}"]


def test_the_pins_meet_every_requirement(deploy):
    project = tomllib.loads((deploy.parent / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    pins = dict(re.findall(r"(?m)^([\w.-]+)==(\S+)$", (deploy / "constraints.txt").read_text()))
    for wanted in map(Requirement, chain(project["dependencies"], *extras.values())):
        if not wanted.marker or wanted.marker.evaluate(
            {"sys_platform": "linux", "platform_machine": "x86_64"}
        ):
            pin = pins.get(canonicalize_name(wanted.name))
            assert pin and pin in wanted.specifier, f"Renew deploy/constraints.txt for {wanted}."


def test_pytorch_is_left_to_pin_nvidia_s_libraries(deploy):
    """Against other pins, pip finds no PyTorch, or an older one with a second cuDNN."""
    assert "\nnvidia-" not in (deploy / "constraints.txt").read_text()
    assert re.findall(r"nvidia-cudnn-\w+", (deploy / "constraints-cuda.txt").read_text()) == [
        "nvidia-cudnn-cu13"
    ]


def test_the_systemd_units(deploy, validate, tmp_path):
    folder = shutil.copytree(deploy / "systemd", tmp_path / "system")
    units = sorted(folder.glob("*.service"))
    assert len(units) == 2
    for unit in units:
        unit.write_text(unit.read_text().replace("/opt/hepacs", sys.prefix))
    for with_gpu in (False, True):
        if with_gpu:
            shutil.move(folder / "20-gpu.conf", folder / "hepacs-.service.d")
        # An unknown key is only a warning.
        assert "hepacs" not in validate("systemd-analyze", "verify", "--recursive-errors=no", *units)
        validate("systemd-analyze", "security", "--offline=true", "--threshold=25", *units)


def test_the_rule_for_dcm4chee_is_ldif(deploy, validate):
    # With -n it only parses, and connects to nothing.
    assert (
        validate("ldapmodify", "-n", "-x", "-f", deploy / "routing/dcm4chee.ldif").count("adding new entry")
        == 6
    )


# For each alert: series as they are for an hour when all is well, and as they then turn bad.
CASES = {
    "HepacsDown": {'up{job="hepacs"}': (1, 0)},
    "HepacsDatabaseDown": {"hepacs_database_up{}": (1, 0)},
    "HepacsNoWorker": {'hepacs_workers{queue="gpu"}': (1, 0), "hepacs_ready{}": (1, 0)},
    "HepacsNotReady": {'hepacs_workers{queue="gpu"}': (1, 1), "hepacs_ready{}": (1, 0)},
    "HepacsQueueIsLong": {'hepacs_queue_age_seconds{queue="cpu"}': (60, 2000)},
    "HepacsJobsFailed": {'hepacs_jobs{status="parked"}': (4, 5), 'hepacs_jobs{status="done"}': (4, 9)},
    "HepacsResultsWait": {
        'hepacs_unsent_files{status="pending"}': ("_", 5),
        'hepacs_unsent_files{status="held"}': (5, 5),
    },
    "HepacsResultsRefused": {'hepacs_unsent_files{status="refused"}': ("_", 1)},
    "HepacsDiskIsLow": {"hepacs_disk_free_bytes{}": (50, 9), "hepacs_disk_bytes{}": (100, 100)},
    "HepacsCertificateExpires": {"hepacs_certificate_expiry_seconds{}": (31 * 86400, 29 * 86400)},
    "HepacsGpuIsUnusable": {"hepacs_gpu_fallbacks{}": (0, 1)},
    "HepacsGpuIsLost": {
        'hepacs_segmenters{device="cuda"}': (1, 0),
        'hepacs_segmenters{device="cpu"}': (0, 1),
    },
}


def test_each_alert_fires_on_its_own_trouble_and_not_before(deploy, validate, tmp_path):
    validate("promtool", "check", "config", deploy / "monitoring/prometheus.yml")
    rules = yaml.safe_load((deploy / "monitoring/alerts.yml").read_text())["groups"][0]["rules"]
    assert {rule["alert"] for rule in rules} == set(CASES)
    firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
    tests = [
        {
            "interval": "1m",
            "input_series": [
                {"series": name, "values": f"{well}x60 {bad}x60"}
                for name, (well, bad) in ({'up{job="hepacs"}': (1, 1)} | series).items()
            ],
            "promql_expr_test": [
                {"expr": firing, "eval_time": "55m", "exp_samples": []},
                {
                    "expr": firing,
                    "eval_time": "100m",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}],
                },
            ],
        }
        for alert, series in CASES.items()
    ]
    (tmp_path / "tests.yml").write_text(
        json.dumps({"rule_files": [str(deploy / "monitoring/alerts.yml")], "tests": tests})
    )
    validate("promtool", "test", "rules", tmp_path / "tests.yml")


def test_the_dashboard_s_queries_are_promql(deploy, validate, tmp_path):
    panels = json.loads((deploy / "monitoring/dashboard.json").read_text())["panels"]
    rules = [{"record": f"panel_{each['id']}", "expr": each["targets"][0]["expr"]} for each in panels]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    assert f"{len(panels)} rules found" in validate("promtool", "check", "rules", tmp_path / "rules.yml")
