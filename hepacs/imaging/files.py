"""Images and masks as files: NIfTI, or DICOM."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hepacs.domain.errors import InputError
from hepacs.domain.result import Modality
from hepacs.imaging.dicom.instances import files_in, lost_images, name_of, read_instances
from hepacs.imaging.dicom.pixels import load_volume
from hepacs.imaging.dicom.seg import OFF_GRID_VOXELS, read_seg
from hepacs.imaging.dicom.stacks import find_stacks
from hepacs.imaging.nifti import is_nifti, read_nifti, write_nifti
from hepacs.imaging.volume import LIVER, TUMOUR, Geometry, Mask, Volume


def read_image(path: Path, modality: Modality | None = None) -> Volume:
    """A NIfTI file, or a folder or multi-frame file with one DICOM volume.

    NIfTI does not record the modality. If none is given, it is taken from the values.
    """
    if is_nifti(path):
        array, geometry = read_nifti(path)
        voxels = array.astype(np.float32, copy=False)
        if not np.isfinite(voxels).all():
            raise InputError(f"{path.name} has values that are not finite numbers.")
        return Volume(voxels, geometry, modality or _apparent_modality(voxels))
    volume = _read_dicom(path)
    if modality not in (None, volume.modality):
        raise InputError(f"The images are {volume.modality}, not {modality}.")
    return volume


def _apparent_modality(voxels: NDArray[np.float32]) -> Modality:
    """Air and fat are negative on CT, even when clipped to a window. An MR magnitude image never is."""
    return "CT" if (voxels[:, ::4, ::4] < -20).mean() > 0.05 else "MR"


def _read_dicom(path: Path) -> Volume:
    files = files_in(path)
    instances, problems = read_instances(files)
    stacks = find_stacks(instances)
    if not stacks:
        raise InputError(
            f"There is no CT or MR image in {path.name}" + (f": {problems[0]}." if problems else ".")
        )
    volumes = [stack for stack in stacks if len(stack.frames) > 1] or stacks[:1]
    if len(volumes) > 1:
        labels = ", ".join(stack.label for stack in volumes)
        raise InputError(f"{path.name} holds several volumes: {labels}. Give one, or use `hepacs run`.")
    try:
        if lost := lost_images(files, instances):
            raise InputError(f"{name_of(lost[0])} cannot be read, and may be one of its images")
        return load_volume(volumes[0])
    except InputError as error:
        raise InputError(f"Cannot use {volumes[0].label}: {error}.") from error


def read_labels(path: Path, geometry: Geometry, series_uid: str | None = None) -> NDArray[np.generic]:
    """A mask's own label values on `geometry`. It may be flipped, turned or cropped, but not shifted."""
    if not is_nifti(path):
        return read_seg(path, geometry, series_uid).labels
    array, own = read_nifti(path)
    to_image = np.linalg.inv(geometry.affine) @ own.affine
    whole = np.rint(to_image).astype(int)
    worst = np.abs(to_image - whole)[:3] @ (*(np.array(own.shape[::-1]) - 1), 1)
    axes = whole[:3, :3][::-1, ::-1]
    off_grid = (
        f"The mask {path.name} does not lie on the grid of the image, so it may belong to another scan."
    )
    if worst.max() > OFF_GRID_VOXELS or not np.array_equal(axes @ axes.T, np.eye(3)):
        raise InputError(off_grid)
    array = array.transpose(np.abs(axes).argmax(axis=1))
    flipped = axes.sum(axis=1) < 0
    start = whole[2::-1, 3] - flipped * (np.array(array.shape) - 1)
    if (start < 0).any() or (start + array.shape > geometry.shape).any():
        raise InputError(off_grid)
    labels = np.zeros(geometry.shape, array.dtype)
    box = tuple(slice(first, first + length) for first, length in zip(start, array.shape, strict=True))
    labels[box] = np.flip(array, tuple(np.flatnonzero(flipped)))
    return labels


def read_mask(path: Path, geometry: Geometry, series_uid: str | None = None) -> Mask:
    """A NIfTI file with 1 for liver and 2 for tumour, or a DICOM SEG with segments for liver and lesions."""
    values = read_labels(path, geometry, series_uid)
    if (strange := (values != 0) & (values != LIVER) & (values != TUMOUR)).any():
        raise InputError(
            f"The mask {path.name} has the label {values[strange][0]}: use 1 for liver, 2 for tumour."
        )
    return Mask(values.astype(np.uint8, copy=False), geometry)


def write_mask(mask: Mask, path: Path) -> None:
    write_nifti(mask.labels, mask.geometry, path)


def write_volume(volume: Volume, path: Path) -> None:
    write_nifti(volume.voxels, volume.geometry, path)
