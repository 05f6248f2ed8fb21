"""From the last image received to all five results stored in PACS, warm, beside the stock libraries.

python -m benchmarks.pipeline [mr] [ct] [ct300] [study] [--rounds 3]
"""

import argparse
import copy
import shutil
import statistics
import sys
import tempfile
import threading
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil
import pydicom

from benchmarks.real import unpack
from hepacs.imaging.dicom.instances import files_in, read_instances
from hepacs_service.demo.pacs import StandInPacs
from tests.support.servers import Server, free_port, is_listening
from tests.support.site import Site, as_new_study

OUTPUTS = ["seg", "measurements", "decision", "report", "summary"]
"""Those that the baseline has too."""
CASES = ("mr", "ct", "ct300", "study")


def read(name, folder):
    return [pydicom.dcmread(path) for path in files_in(unpack(name, folder))]


def thinner(images, factor):
    """The same anatomy in `factor` times as many slices."""
    heights = sorted(float(image.ImagePositionPatient[2]) for image in images)
    step, slices = (heights[1] - heights[0]) / factor, []
    for image in images:
        for part in range(factor):
            slices.append(thin := copy.deepcopy(image))
            thin.ImagePositionPatient[2] = f"{float(image.ImagePositionPatient[2]) + part * step:.4f}"
            thin.SliceThickness, thin.InstanceNumber = f"{step:.4f}", len(slices)
    return slices


def padded(images, filler, total):
    """A study of `total` images, filled up with further copies of another series."""
    study = list(images)
    while len(study) < total:
        study += as_new_study(copy.deepcopy(filler), "")
    return study


class Archive(dict):
    """What the PACS holds. It notes the moment that it has all of a scan's results."""

    def __init__(self):
        self.filled, self.filled_at = threading.Event(), None

    def __setitem__(self, uid, content):
        super().__setitem__(uid, content)
        if len(self) == len(OUTPUTS):
            self.filled_at = time.perf_counter()
            self.filled.set()


def seconds_to_results(images, pacs, port, folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for dataset in as_new_study(images, "BENCHMARK"):
        dataset.save_as(folder / dataset.SOPInstanceUID)
    pacs.received = archive = Archive()
    stored_at = []
    pacs.send(read_instances(files_in(folder))[0], port, lambda: stored_at.append(time.perf_counter()))
    assert archive.filled.wait(120), "no results came"
    return archive.filled_at - stored_at[-1]


def last_stages(site):
    latest = {each["name"]: each["seconds"] for each in site.job()["stages"]}
    return ", ".join(f"{name} {seconds:.2f}" for name, seconds in latest.items())


def peak_mb(server):
    """Of its own process, and of the largest of those that it started."""

    def peak(process):
        status = Path(f"/proc/{process.pid}/status").read_text()
        return round(int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6)

    process = psutil.Process(server.process.pid)
    return peak(process), max(map(peak, process.children(recursive=True)), default=0)


def images_of(case, folder):
    if case == "mr":
        return read("delayed_mr", folder)
    ct = read("hcc_ct", folder)
    arterial, portal = ([image for image in ct if image.AcquisitionNumber == each] for each in (2, 3))
    return arterial if case == "ct" else thinner(arterial, 4) if case == "ct300" else padded(ct, portal, 1500)


def main(folder, cases, rounds):
    with closing(StandInPacs()) as pacs:
        site, port = (
            Site(folder / "site", pacs.port, {"outputs": OUTPUTS}, intake={"patience_seconds": 60}),
            free_port(),
        )
        command = [sys.executable, "-m", "benchmarks.stock_service", port, pacs.port]
        with (
            site.process("serve") as service,
            Server(command, folder / "stock.log", lambda: is_listening(port)),
        ):
            for case in cases:
                images = images_of(case, folder)
                timed = partial(seconds_to_results, images, pacs, folder=folder / "study")
                # The baseline cannot choose a phase.
                ports, count = ([site.port], 1) if case == "study" else ([site.port, port], rounds)
                # The first round of all warms both up.
                seconds = [list(map(timed, ports)) for _ in range(count + (case == cases[0]))][-count:]
                ours, *stock = map(statistics.median, zip(*seconds, strict=True))
                lesion = max((lesion.long_axis_mm for lesion in site.result().lesions), default=0)
                beside = f", stock {stock[0]:.2f} s, ratio {stock[0] / ours:.1f}" if stock else ""
                print(f"{case}, {len(images)} images, lesion {lesion:.0f} mm: {ours:.2f} s{beside}")
                print(f"  {last_stages(site)}", flush=True)
            print("Peak memory: the listener {} MB, the worker {} MB".format(*peak_mb(service)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}: choose from {', '.join(CASES)}")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), options.cases, options.rounds)
