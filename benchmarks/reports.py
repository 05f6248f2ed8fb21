"""Writing all seven files of a result for a real MR.

The images are real. The mask is generated: a block for the liver, with 1, 3 or 10 lesions.
"""

import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.real import unpack
from hepacs.domain.result import Result, Status
from hepacs.imaging.dicom.instances import files_in, read_instances
from hepacs.imaging.dicom.pixels import load_volume
from hepacs.imaging.dicom.stacks import find_stacks
from hepacs.imaging.volume import LIVER, TUMOUR, Geometry, Mask, Segmentation
from hepacs_workers.scan import Scan
from hepacs_workers.stages.measure import measure
from hepacs_workers.stages.segment import from_person
from hepacs_workers.writers import write_outputs


def generated_mask(geometry: Geometry, lesions: int) -> Segmentation:
    labels = np.zeros(geometry.shape, np.uint8)
    labels[10:-10, 100:300, 80:300] = LIVER
    for number in range(lesions):
        labels[12 + 6 * number : 16 + 6 * number, 150:175, 120:150] = TUMOUR
    return from_person(Mask(labels, geometry))


def best_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_mb(work: Callable[[], object]) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def main(folder: Path) -> None:
    (stack,) = find_stacks(read_instances(files_in(unpack("delayed_mr", folder)))[0])
    volume = load_volume(stack)
    print(f"{volume.geometry.shape} voxels")
    for lesions in (1, 3, 10):
        segmentation = generated_mask(volume.geometry, lesions)
        measured = measure(volume, segmentation)
        result = Result(
            status=Status.DONE, liver_volume_ml=measured.liver_volume_ml, lesions=measured.lesions
        )
        write = partial(write_outputs, result, Scan(stack, volume, segmentation), folder)
        print(f"{lesions:2} lesions: {best_seconds(write):.2f} s and {peak_mb(write):.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
