"""An imported nnU-Net against nnU-Net's own predictor, on the box around a real liver, on the CPU.

The network is nnU-Net's usual one in three dimensions (six stages, 31 million weights, patches of 128³), with
random weights. The spacing is 2.4 times that of TotalSegmentator's lesion model, which leaves two windows.
`python -m benchmarks.nnunet 1` takes that model's own spacing, and about half an hour of processor time.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.real import unpack
from hepacs.imaging.boxes import bounding_box, grown
from hepacs.imaging.dicom.instances import files_in, read_instances
from hepacs.imaging.dicom.pixels import load_volume
from hepacs.imaging.dicom.stacks import find_stacks
from hepacs.imaging.files import read_image, read_labels, read_mask, write_mask, write_nifti, write_volume
from hepacs.imaging.volume import Mask, Volume
from hepacs.models.bundle import Bundle
from hepacs.models.registry import Registry
from hepacs_workers.stages.segment import Segmenter
from hepacs_workers.stages.segment.nnunet import NnUnet
from hepacs_workers.stages.segment.nnunet.preprocessing import NetworkInput
from hepacs_workers.stages.segment.nnunet.sliding_window import windows

SPACING = (1.0, 0.75, 0.75)


def prepare(root, coarser):
    from hepacs_export.nnunet.bundling import ImportOptions, write_bundle
    from hepacs_export.nnunet.folder import TrainedModel
    from tests.support.nnunet import write_model

    volume = load_volume(find_stacks(read_instances(files_in(unpack("hcc_ct", root)))[0])[0])
    liver = Segmenter(Registry().find("segmenter"), "cpu").segment(volume).mask.labels
    box = grown(bounding_box(liver), 20 // volume.geometry.spacing[::-1], liver.shape)
    grid = volume.geometry.cut(box)
    write_volume(Volume(volume.voxels[box], grid, "CT"), root / "scan.nii")
    write_mask(Mask(liver[box], grid), root / "liver.nii")
    size = {"patch": (128,) * 3, "widths": (32, 64, 128, 256, 320, 320)}
    spacing = [coarser * step for step in SPACING]
    folder = write_model(root / "model", {"background": 0, "lesion": 1}, spacing=spacing, **size)
    (root / "bundle").mkdir()
    write_bundle(TrainedModel.open(folder), ImportOptions(), root / "bundle")


def inputs(root):
    volume = read_image(root / "scan.nii", "CT")
    return volume, read_mask(root / "liver.nii", volume.geometry)


def measured(work):
    """Seconds on the clock and of the processor, and the process's peak memory in MB."""
    wall, processor = time.perf_counter(), time.process_time()
    work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return time.perf_counter() - wall, time.process_time() - processor, peak


def ours(root):
    def work():
        volume, liver = inputs(root)
        labels = NnUnet(Bundle.open(root / "bundle"), "cpu").label_map(volume, liver)
        write_nifti(labels, volume.geometry, root / "ours.nii")

    return measured(work)


def theirs(root):
    from tests.support.nnunet import predict

    return measured(lambda: predict(root / "model", root / "scan.nii", root / "theirs.nii"))


def alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def window_counts(volume, liver, settings):
    image = NetworkInput(volume, liver.labels, settings)
    whole = tuple(slice(0, size) for size in image.shape)
    wanted = image.nearest(liver.labels, whole) > 0
    return " of ".join(
        str(len(windows(image.shape, settings.window, whole, each))) for each in (wanted, None)
    )


def main():
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        alone(prepare, root, float(sys.argv[1]) if sys.argv[1:] else 2.4)
        fast, slow = alone(ours, root), alone(theirs, root)
        volume, liver = inputs(root)
        settings = NnUnet(Bundle.open(root / "bundle")).settings
        one, other = (
            read_labels(root / name, volume.geometry)[liver.labels > 0] > 0
            for name in ("ours.nii", "theirs.nii")
        )
    for name, (wall, processor, peak) in {"hepacs": fast, "nnU-Net": slow}.items():
        print(f"{name}: {wall:.1f} s, {processor:.1f} s of processor time, {peak:,.0f} MB")
    print(f"{slow[0] / fast[0]:.1f} times as fast, {slow[1] / fast[1]:.1f} by processor time")
    print(f"{fast[2] / slow[2]:.2f} of the memory")
    dice = 2 * np.sum(one & other) / (one.sum() + other.sum())
    print(f"Dice inside the liver: {dice:.4f}, on {other.sum():,} voxels")
    print(f"Windows run: {window_counts(volume, liver, settings)}")
    finest = settings.model_copy(update={"spacing": SPACING})
    print(f"Windows run at TotalSegmentator's spacing: {window_counts(volume, liver, finest)}")


if __name__ == "__main__":
    main()
