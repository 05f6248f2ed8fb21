import os
import subprocess
import sys

import pytest

_TESTS = """
import pytest

@pytest.fixture
def server():
    pytest.skip("Orthanc is not installed")

def test_server(server): ...

def test_oracle():
    pytest.importorskip("no_such_oracle")

@pytest.mark.skipif(True, reason="There is no NVIDIA GPU")
def test_gpu(): ...

@pytest.mark.xfail
def test_known_fault():
    raise ValueError
"""


@pytest.mark.parametrize(
    ("ci", "summary"), [("", "4 skipped, 1 xfailed"), ("true", "1 failed, 1 skipped, 1 xfailed, 2 errors")]
)
def test_in_ci_only_missing_hardware_skips(deploy, tmp_path, ci, summary):
    (tmp_path / "test_some.py").write_text(_TESTS)
    (tmp_path / "test_module.py").write_text("import pytest; pytest.importorskip('no_such_oracle')")
    command = [sys.executable, "-m", "pytest", "-p", "tests.support.skips", "--continue-on-collection-errors"]
    variables = {"CI": ci, "PYTHONPATH": str(deploy.parent), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
    assert f" {summary} in " in done.stdout and done.returncode == bool(ci), done.stdout
