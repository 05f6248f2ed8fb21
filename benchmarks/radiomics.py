"""The 980 features of tumours of 2, 5 and 10 cm, against PyRadiomics on the same images and settings.

The images are real. The regions are generated, lobulated balls in the liver, so that their size is exact.
"""

import logging
import os
import tempfile
import time
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from radiomics.featureextractor import RadiomicsFeatureExtractor

from hepacs.imaging.dicom.instances import files_in, read_instances
from hepacs.imaging.dicom.pixels import load_volume
from hepacs.imaging.dicom.stacks import find_stacks
from hepacs.imaging.volume import Geometry, Volume
from hepacs_workers.radiomics import default_settings, extract_features, warm_up

SERIES = ("hcc_tace_seg/HCC_007_s4_contrast.zip", "tcga_lihc/TCGA-DD-A4NJ_s17_vibe_delayed.zip")
DIAMETERS_MM = (20, 50, 100)
# As shares of the slices, rows and columns: the right lobe in both series.
CENTRE = (0.6, 0.5, 0.32)

T = TypeVar("T")


def load(archive: Path) -> Volume:
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(archive) as files:
        files.extractall(folder)
        instances, _ = read_instances(files_in(Path(folder)))
        return load_volume(find_stacks(instances)[0])


def tumour(geometry: Geometry, diameter_mm: float) -> NDArray[np.bool_]:
    z, y, x = (
        ((index - share * size) * step / (diameter_mm / 2)).astype(np.float32)
        for index, share, size, step in zip(
            np.indices(geometry.shape, sparse=True),
            CENTRE,
            geometry.shape,
            geometry.spacing[::-1],
            strict=True,
        )
    )
    return x**2 + y**2 + z**2 < 1 + 0.25 * np.sin(4 * x) * np.cos(3 * y) * np.cos(5 * z)


def timed(work: Callable[[], T], repeats: int) -> tuple[float, T]:
    """The median time, and the result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)), result


def main() -> None:
    logging.getLogger("radiomics").setLevel(logging.ERROR)
    warm_up()
    print("image           tumour  PyRadiomics    hepacs   ratio  largest relative difference")
    for archive in SERIES:
        volume = load(Path(os.environ["HEPACS_TEST_DATA"]) / "imaging/dicom" / archive)
        # PyRadiomics gets its images ready-made and skips its diagnostics.
        baseline = RadiomicsFeatureExtractor(
            default_settings(volume.modality).model_dump(), additionalInfo=False
        )
        image = volume.geometry.image(volume.voxels)
        for diameter in DIAMETERS_MM:
            region = tumour(volume.geometry, diameter)
            mask = volume.geometry.image(region.view(np.uint8))
            theirs, expected = timed(partial(baseline.execute, image, mask), repeats=1)
            ours, features = timed(partial(extract_features, volume, region), repeats=3)
            found = np.array([features.values[name] for name in expected], float)
            wanted = np.array(list(expected.values()), float)
            difference = np.max(np.abs(found - wanted) / np.maximum(np.abs(wanted), 1e-12))
            size = "×".join(map(str, volume.geometry.shape))
            print(
                f"{volume.modality} {size:12} {diameter / 10:3.0f} cm {theirs:10.2f} s {ours:7.3f} s "
                f"{theirs / ours:6.1f}×  {difference:.0e}"
            )


if __name__ == "__main__":
    main()
