"""No command reports to anybody. This is watched at the socket, since native code passes no hook of Python's.

The test runs this file again in a network namespace with only loopback, where mock proxies forward nothing.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from select import select

import pydicom
import pytest

from hepacs.imaging.files import write_volume
from hepacs_workers.phantom import liver_phantom, write_study
from tests.support.servers import program
from tests.support.site import SMALL, Site, hepacs


def environment(home, proxy):
    """Without CI or any switch for telemetry, as on a site's machine."""
    home.mkdir()
    url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
    inherited = {name: os.environ.get(name, "") for name in ("PATH", "PYTHONPATH", "OMP_NUM_THREADS")}
    return inherited | {"HOME": str(home), "http_proxy": url, "https_proxy": url}


def requests_at(proxy, seconds):
    found = []
    while select([proxy], [], [], 0 if found else seconds)[0]:
        with proxy.accept()[0] as connection:
            found.append(connection.recv(100).decode(errors="replace"))
    return found


def packets_without_a_route():
    names, counts = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    return int(counts[names.index("OutNoRoutes")])


def watch(folder):
    subprocess.run([program("ip"), "link", "set", "lo", "up"], check=True)
    ours, control = (socket.create_server(("127.0.0.1", 0)) for _ in range(2))
    variables, site = environment(folder / "home", ours), Site(folder / "site", peers=[])
    write_study(folder / "study", **SMALL)
    write_volume(liver_phantom(**SMALL)[0], folder / "scan.nii.gz")
    (folder / "patients.csv").write_text(
        "patient_id,hcc,age,sex,tumour_size [cm],tumour_count\nA,yes,60,M,4,1\n"
    )
    with site.process("serve", env=variables):
        site.wait_for_worker("serve")
        # It starts after the worker, so the worker has had longer when this one is heard.
        bare = [sys.executable, "-c", "import onnxruntime; input()"]
        with subprocess.Popen(
            bare, stdin=subprocess.PIPE, env=environment(folder / "other", control)
        ) as other:
            for command in (
                "doctor",
                "models verify segmenter",
                "predict patients.csv",
                "segment scan.nii.gz --out mask.nii.gz",
                f"run study --out run --series {series_in(folder / 'study')}",
            ):
                hepacs(*command.split(), env=variables | {"HEPACS_CONFIG": str(site.config)}, cwd=folder)
            heard = requests_at(control, 120)
            other.kill()
    return {"control": heard, "proxied": requests_at(ours, 0), "direct": packets_without_a_route()}


def series_in(folder):
    return pydicom.dcmread(next(folder.rglob("*.dcm"))).SeriesInstanceUID


def test_no_command_that_loads_a_model_calls_out_or_stores_a_device_id(tmp_path):
    isolated = [program("unshare"), "--map-root-user", "--net"]
    if subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("This user may not make a network namespace")
    command = [*isolated, sys.executable, "-m", "tests.system.test_telemetry", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen["control"], "ONNX Runtime alone made no call, so this test shows nothing"
    assert (seen["proxied"], seen["direct"]) == ([], 0)
    assert [path for path in (tmp_path / "home").rglob("*") if path.is_file()] == []


if __name__ == "__main__":
    print(json.dumps(watch(Path(sys.argv[1]))))
