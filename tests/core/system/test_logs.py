import subprocess
import sys

SCRIPT = """
import logging, pydicom
from hepacs.system.logs import start_logging
start_logging()
name = "Doe^" + "Jane"
pydicom.Dataset().PatientSex = name
try:
    float(name)
except ValueError:
    logging.getLogger("hepacs_workers.x").exception("Job 1 failed.")
"""


def test_neither_a_library_s_error_nor_its_warning_quotes_a_patient():
    log = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True).stderr
    assert "Job 1 failed." in log and "ValueError" in log
    assert "Doe^Jane" not in log
