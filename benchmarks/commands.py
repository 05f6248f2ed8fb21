"""How long each quick command takes from the shell, start-up included."""

import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.real import unpack
from hepacs.store.tables import Job, JobStatus, Study
from tests.support.site import Site, hepacs


def median_seconds(arguments, rounds):
    hepacs(*arguments)
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        hepacs(*arguments)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def main(folder):
    site, mr, ct = Site(folder / "site"), unpack("delayed_mr", folder), unpack("hcc_ct", folder)
    with site.database.write() as session:
        studies = (
            Study(study_instance_uid=f"1.{n}", patient_id=f"P{n}", sender="PACS") for n in range(10_000)
        )
        session.add_all(Job(study=study, status=JobStatus.DONE) for study in studies)
    (folder / "patients.csv").write_text("patient_id,tumour_size [cm],tumour_count\n" + "A,4.5,1\n" * 1000)
    config, mask = ("--config", site.config), folder / "mask.nii.gz"
    commands = {
        "--help": ["--help"],
        "jobs list, of 10,000": ["jobs", "list", *config],
        "jobs show": ["jobs", "show", 1, *config],
        "models list": ["models", "list", *config],
        "predict, 1,000 rows": ["predict", folder / "patients.csv", "--json"],
        "segment, 88 MR slices": ["segment", mr, "--out", mask],
        "run, a two-phase CT": ["run", ct, "--out", folder / "out"],
    }
    for label, arguments in commands.items():
        print(f"hepacs {label}: {median_seconds(arguments, rounds=3):.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
