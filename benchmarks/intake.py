"""Sorting a study of 1,500 real images into series, and loading one, beside SimpleITK and pydicom."""

import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk

from benchmarks.real import unpack
from hepacs.imaging.dicom.instances import files_in, read_instances
from hepacs.imaging.dicom.pixels import load_volume
from hepacs.imaging.dicom.stacks import find_stacks

COPIES = 17


def write_study(source, folder):
    """Copies of one real series, each under its own UIDs."""
    images = [pydicom.dcmread(path) for path in files_in(source)]
    for copy in range(COPIES):
        for number, image in enumerate(images):
            image.SeriesInstanceUID, image.SOPInstanceUID = f"1.2.{copy}", f"1.2.{copy}.{number}"
            image.save_as(folder / f"{copy}-{number}.dcm")


def sort_with_pydicom(paths):
    series = defaultdict(list)
    for path in paths:
        header = pydicom.dcmread(path, stop_before_pixels=True)
        series[header.SeriesInstanceUID].append(header)
    return [sorted(each, key=lambda header: header.ImagePositionPatient[2]) for each in series.values()]


def load_with_pydicom(paths):
    images = sorted(map(pydicom.dcmread, paths), key=lambda image: image.ImagePositionPatient[2])
    return np.stack([image.pixel_array * np.float32(image.RescaleSlope) for image in images])


def load_with_simpleitk(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)), sitk.sitkFloat32)


def compare(job, ours, **others):
    seconds = {name: min(_timed(run) for _ in range(3)) for name, run in {"hepacs": ours, **others}.items()}
    print(f"{job}: hepacs {seconds['hepacs']:.3f} s")
    for name in others:
        print(f"  {name} {seconds[name]:.3f} s, {seconds[name] / seconds['hepacs']:.1f} times as long")


def _timed(run):
    start = time.process_time()
    run()
    return time.process_time() - start


def main():
    with tempfile.TemporaryDirectory() as name:
        source, study = unpack("delayed_mr", Path(name)), Path(name, "study")
        study.mkdir()
        write_study(source, study)
        paths = files_in(study)
        compare(
            f"Sorting {len(paths)} images (CPU time)",
            lambda: [stack.geometry for stack in find_stacks(read_instances(paths)[0])],
            # SimpleITK needs a further scan of the folder for each series' files, which is not counted.
            SimpleITK_listing_only=lambda: sitk.ImageSeriesReader.GetGDCMSeriesIDs(str(study)),
            pydicom=lambda: sort_with_pydicom(paths),
        )
        compare(
            "Loading 88 slices from their folder (CPU time)",
            lambda: load_volume(find_stacks(read_instances(files_in(source))[0])[0]),
            SimpleITK=lambda: load_with_simpleitk(source),
            pydicom=lambda: load_with_pydicom(files_in(source)),
        )


if __name__ == "__main__":
    main()
