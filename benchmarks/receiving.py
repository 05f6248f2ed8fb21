"""Durable receiving, in images a second, beside Orthanc with its default fsync. DCMTK's storescu sends."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import pydicom

from benchmarks.real import unpack
from hepacs.imaging.dicom.instances import files_in
from tests.support.servers import Orthanc, program
from tests.support.site import Site, as_new_study

IMAGES = 400
ROUNDS = 3


def write_studies(images, folder, studies):
    """IMAGES new files, as a list for each study."""
    folder.mkdir()
    batches = [[] for _ in range(studies)]
    for number, batch in enumerate(batches):
        for _ in range(IMAGES // studies // len(images)):
            for dataset in as_new_study(images, f"P{number}"):
                batch.append(folder / dataset.SOPInstanceUID)
                dataset.save_as(batch[-1])
    os.sync()
    return batches


def rate(batches, calling, called, port):
    command = [program("storescu"), "-aet", calling, "-aec", called, "127.0.0.1", str(port)]
    started = time.perf_counter()
    senders = [subprocess.Popen(command + batch) for batch in batches]
    assert [sender.wait() for sender in senders] == [0] * len(batches)
    return IMAGES / (time.perf_counter() - started)


def main():
    # Debian's DCMTK, in storescu and in Orthanc, otherwise stalls 40 ms an image on Nagle's algorithm.
    os.environ["TCP_NODELAY"] = "1"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        images = [pydicom.dcmread(path) for path in files_in(unpack("hcc_ct", folder))[:50]]
        # Its worker takes no job from the `gpu` queue, so the analysis is left out.
        site = Site(folder / "site", worker={"queues": ["cpu"]})
        with Orthanc(folder / "orthanc", SyncStorageArea=True) as orthanc, site.process("serve") as service:
            site.wait_for_worker("serve")
            for senders in (1, 8):
                ours, theirs = [], []
                for round_ in range(ROUNDS):
                    batches = write_studies(images, folder / f"{senders}-{round_}", senders)
                    theirs.append(rate(batches, "HEPACS", "PACS", orthanc.dicom_port))
                    ours.append(rate(batches, "PACS", "HEPACS", site.port))
                hepacs, orthanc_rate = statistics.median(ours), statistics.median(theirs)
                rates = f"hepacs {hepacs:.0f}/s, Orthanc {orthanc_rate:.0f}/s"
                print(f"{senders} senders: {rates}, ratio {hepacs / orthanc_rate:.2f}")
            memory = psutil.Process(service.process.pid).memory_info().rss
            print(f"The listener's process holds {memory / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
