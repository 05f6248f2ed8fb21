"""From the last image received to all five results stored in PACS, warm, beside the stock libraries."""

import copy
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil
import pydicom

from benchmarks.real import unpack
from hepacs_service.demo.pacs import StandInPacs
from hepacs_workers.dicom.instances import files_in, read_instances
from tests.support.servers import Server, free_port, is_listening
from tests.support.site import Site, as_new_study

OUTPUTS = 5
ROUNDS = 3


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


def seconds_to_results(images, pacs, port, folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for dataset in as_new_study(images, "BENCHMARK"):
        dataset.save_as(folder / dataset.SOPInstanceUID)
    pacs.received.clear()
    stored_at = []
    pacs.send(read_instances(files_in(folder))[0], port, lambda: stored_at.append(time.perf_counter()))
    while len(pacs.received) < OUTPUTS:
        assert time.perf_counter() - stored_at[-1] < 120, "no results came"
        time.sleep(0.01)
    return time.perf_counter() - stored_at[-1]


def last_stages(site):
    return ", ".join(f"{each['name']} {each['seconds']:.2f}" for each in site.job()["stages"][-6:])


def peak_mb(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def main(folder):
    ct = read("hcc_ct", folder)
    arterial = [image for image in ct if image.AcquisitionNumber == 2]
    inputs = {
        "MR, 88 slices": read("delayed_mr", folder),
        "CT, 75 slices": arterial,
        "CT, 300 slices": thinner(arterial, 4),
    }
    with closing(StandInPacs()) as pacs:
        site, port = Site(folder / "site", pacs.port, intake={"patience_seconds": 60}), free_port()
        command = [sys.executable, "-m", "benchmarks.stock_service", port, pacs.port]
        with (
            site.process("serve") as service,
            Server(command, folder / "stock.log", lambda: is_listening(port)),
        ):
            for label, images in inputs.items():
                # The first round of all warms both up.
                rounds = [
                    [seconds_to_results(images, pacs, each, folder / "study") for each in (site.port, port)]
                    for _ in range(ROUNDS + (label == next(iter(inputs))))
                ][-ROUNDS:]
                ours, stock = map(statistics.median, zip(*rounds, strict=True))
                lesion = max((lesion.long_axis_mm for lesion in site.result().lesions), default=0)
                times = f"{ours:.2f} s, stock {stock:.2f} s, ratio {stock / ours:.1f}"
                print(f"{label}, lesion {lesion:.0f} mm: {times}\n  {last_stages(site)}")
            study = padded(ct, [image for image in ct if image.AcquisitionNumber == 3], 1500)
            seconds = seconds_to_results(study, pacs, site.port, folder / "study")
            print(f"A study of {len(study)} images: {seconds:.2f} s\n  {last_stages(site)}")
            listener = psutil.Process(service.process.pid)
            worker = max(map(peak_mb, listener.children(recursive=True)))
            print(f"Peak memory: the listener {peak_mb(listener):.0f} MB, the worker {worker:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
