"""Writing the Segmentation of a real MR, against highdicom's own class, and the time for all seven files.

The images are real. The mask is generated: a block for the liver, with 1, 3 or 10 lesions. highdicom gets
its fastest input, one label map, in which the liver does not overlap the lesions; the frames are as many.
"""

import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import highdicom
import numpy as np
import pydicom

from benchmarks.real import unpack
from hepacs.domain.result import Result, Status
from hepacs.imaging.dicom.instances import files_in, read_instances
from hepacs.imaging.dicom.pixels import load_volume
from hepacs.imaging.dicom.stacks import Stack, find_stacks
from hepacs.imaging.volume import LIVER, TUMOUR, Geometry, Mask, Segmentation
from hepacs_workers.scan import Scan
from hepacs_workers.stages.measure import measure
from hepacs_workers.stages.segment import from_person
from hepacs_workers.writers import write_outputs
from hepacs_workers.writers.seg import source_headers, write_seg
from hepacs_workers.writers.segments import segments_of


def generated_mask(geometry: Geometry, lesions: int) -> Segmentation:
    labels = np.zeros(geometry.shape, np.uint8)
    labels[10:-10, 100:300, 80:300] = LIVER
    for number in range(lesions):
        labels[12 + 6 * number : 16 + 6 * number, 150:175, 120:150] = TUMOUR
    return from_person(Mask(labels, geometry))


def with_hepacs(result: Result, stack: Stack, segmentation: Segmentation, path: Path) -> None:
    write_seg(result, stack, segmentation, segments_of(result, segmentation), path)


def with_highdicom(stack: Stack, segmentation: Segmentation, descriptions: list, path: Path) -> None:
    pixels = segmentation.lesion_map + (segmentation.mask.labels > 0)
    identity = (highdicom.UID(), 1, highdicom.UID(), 1, "maker", "model", "1", "1")
    highdicom.seg.Segmentation(
        source_headers(stack), pixels, "BINARY", descriptions, *identity, omit_empty_frames=False
    ).save_as(path)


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
    print(f"{volume.geometry.shape} voxels; SEG by hepacs, SEG by highdicom, and all of hepacs's files")
    for lesions in (1, 3, 10):
        segmentation = generated_mask(volume.geometry, lesions)
        measured = measure(volume, segmentation)
        result = Result(
            status=Status.DONE, liver_volume_ml=measured.liver_volume_ml, lesions=measured.lesions
        )
        ours = partial(with_hepacs, result, stack, segmentation, folder / "ours.dcm")
        our_time = best_seconds(ours)
        written = highdicom.seg.segread(folder / "ours.dcm")
        theirs = partial(
            with_highdicom, stack, segmentation, list(written.SegmentSequence), folder / "theirs.dcm"
        )
        their_time = best_seconds(theirs)
        if len(pydicom.dcmread(folder / "theirs.dcm").PixelData) != len(written.PixelData):
            raise SystemExit("The two did not write the same frames.")
        everything = best_seconds(partial(write_outputs, result, Scan(stack, volume, segmentation), folder))
        print(
            f"{lesions:2} lesions: {our_time:.3f} s and {peak_mb(ours):.0f} MB, "
            f"{their_time:.3f} s and {peak_mb(theirs):.0f} MB ({their_time / our_time:.1f} times as fast); "
            f"all files {everything:.2f} s"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
