"""Images and masks as files: NIfTI or DICOM, and for masks NRRD too."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hepacs.domain.errors import InputError
from hepacs.domain.result import Modality
from hepacs.imaging.dicom.frames import Frame
from hepacs.imaging.dicom.instances import files_in, lost_images, name_of, read_instances
from hepacs.imaging.dicom.limits import check_voxels
from hepacs.imaging.dicom.pixels import load_frames, load_volume
from hepacs.imaging.dicom.seg import OFF_GRID_VOXELS, read_seg
from hepacs.imaging.dicom.stacks import Stack, find_stacks
from hepacs.imaging.nifti import NiftiGeometry, is_nifti, read_nifti, write_nifti
from hepacs.imaging.nrrd import is_nrrd, read_nrrd
from hepacs.imaging.resampling import linear_weights
from hepacs.imaging.volume import LIVER, TUMOUR, Geometry, Mask, Volume

_LABEL_ROUNDING = 0.02
"""nibabel scales labels that it is given as real numbers, so 1 comes back as 1.0000153 or 0.996."""


def read_image(path: Path, modality: Modality | None = None) -> Volume:
    """A NIfTI file, or a folder or multi-frame file with one DICOM volume.

    NIfTI does not record the modality. If none is given, it is taken from the values.
    Raises InputError for a file that is damaged, and for DICOM that is not one volume of `modality`.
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
    runs = sorted(volumes, key=lambda stack: len(stack.frames), reverse=True)
    if len(volumes) > 1 and not _are_runs_of_one_scan(runs):
        labels = ", ".join(stack.label for stack in volumes)
        raise InputError(f"{path.name} holds several volumes: {labels}. Give one, or use `hepacs run`.")
    try:
        if lost := lost_images(files, instances):
            raise InputError(f"{name_of(lost[0])} cannot be read, and may be one of its images")
        return load_volume(runs[0]) if len(runs) == 1 else _joined(runs)
    except InputError as error:
        raise InputError(f"Cannot use {volumes[0].label}: {error}.") from error


def _are_runs_of_one_scan(stacks: list[Stack]) -> bool:
    scans = {(stack.series_uid, stack.part.rpartition("slices ")[0]) for stack in stacks}
    return len(scans) == 1 and all(stack.continues_at for stack in stacks)


def _joined(runs: list[Stack]) -> Volume:
    """A scan whose spacing changes, on the grid of its first run drawn out over the others."""
    main = runs[0].geometry
    frames = sorted({frame for run in runs for frame in run.frames}, key=lambda frame: _slice_at(frame, main))
    places = np.array([_slice_at(frame, main) for frame in frames])
    wanted = np.arange(np.ceil(places[0] - OFF_GRID_VOXELS), places[-1] + OFF_GRID_VOXELS).astype(int)
    grid = main.cut((slice(wanted[0], wanted[-1] + 1), *(slice(0, size) for size in main.shape[1:])))
    check_voxels(math.prod(grid.shape))
    weights = linear_weights(np.interp(wanted, places, np.arange(len(frames))), len(frames))
    return Volume(np.tensordot(weights, load_frames(frames), 1), grid, runs[0].modality)


def _slice_at(frame: Frame, geometry: Geometry) -> float:
    return float(np.linalg.solve(geometry.affine, (*frame.position, 1))[2])


def read_labels(path: Path, geometry: Geometry, stack: Stack | None = None) -> NDArray[np.generic]:
    """A mask's own label values on `geometry`. It may be flipped, turned or cropped, but not shifted.

    Where the file describes its segments, the values are LIVER and TUMOUR. A DICOM SEG must have been drawn
    on `stack`, if one is given. Raises InputError for what cannot be placed or understood.
    """
    label_map = read_nifti(path) if is_nifti(path) else None
    try:
        if not (label_map or is_nrrd(path)):
            return read_seg(path, geometry, stack)
        array, own = label_map or read_nrrd(path)
        return _placed(_whole_numbers(array), own, geometry)
    except InputError as error:
        raise InputError(f"The mask {path.name} cannot be used: {error}.") from error


def _whole_numbers(array: NDArray) -> NDArray[np.generic]:
    if array.dtype.kind != "f":
        return array
    whole = np.rint(array)
    if (between := ~(np.abs(array - whole) <= _LABEL_ROUNDING)).any():
        raise InputError(f"it has the value {array[between][0]:.3g}, but labels are whole numbers")
    return whole.astype(np.int32)


def _placed(array: NDArray[np.generic], own: Geometry, geometry: Geometry) -> NDArray[np.generic]:
    # The program that drew the mask may have gone by either of a NIfTI file's two forms.
    fits = {
        fit
        for of_mask, of_image in zip(_affines(own), _affines(geometry), strict=True)
        if (fit := _fit(np.linalg.inv(of_image) @ of_mask, own.shape, geometry.shape))
    }
    if not fits:
        raise InputError("it does not lie on the grid of the image, so it may belong to another scan")
    if len(fits) > 1:
        raise InputError("the qform and the sform in the NIfTI headers place it differently")
    order, flipped, start = fits.pop()
    array = np.flip(array.transpose(order), flipped)
    labels = np.zeros(geometry.shape, array.dtype)
    labels[tuple(slice(first, first + size) for first, size in zip(start, array.shape, strict=True))] = array
    return labels


def _affines(geometry: Geometry) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    return geometry.affine, geometry.other_affine if isinstance(geometry, NiftiGeometry) else geometry.affine


def _fit(
    to_image: NDArray[np.float64], shape: tuple[int, ...], image_shape: tuple[int, ...]
) -> tuple[tuple[int, ...], ...] | None:
    """The order of the mask's axes, those to flip, and its first voxel in the image; None if off the grid."""
    whole = np.rint(to_image).astype(int)
    worst = np.abs(to_image - whole)[:3] @ (*(np.array(shape[::-1]) - 1), 1)
    axes = whole[:3, :3][::-1, ::-1]
    if worst.max() > OFF_GRID_VOXELS or not np.array_equal(axes @ axes.T, np.eye(3)):
        return None
    order, flipped = np.abs(axes).argmax(axis=1), axes.sum(axis=1) < 0
    sizes = np.array(shape)[order]
    start = whole[2::-1, 3] - flipped * (sizes - 1)
    if (start < 0).any() or (start + sizes > image_shape).any():
        return None
    return tuple(tuple(each.tolist()) for each in (order, np.flatnonzero(flipped), start))


def read_mask(path: Path, geometry: Geometry, stack: Stack | None = None) -> Mask:
    """A label map with 1 for liver and 2 for tumour, or a segmentation that names the liver and lesions.

    Raises InputError for another label, and as `read_labels` does.
    """
    values = read_labels(path, geometry, stack)
    if (strange := (values != 0) & (values != LIVER) & (values != TUMOUR)).any():
        raise InputError(
            f"The mask {path.name} has the label {values[strange][0]}: use 1 for liver, 2 for tumour."
        )
    return Mask(values.astype(np.uint8, copy=False), geometry)


def write_mask(mask: Mask, path: Path) -> None:
    write_nifti(mask.labels, mask.geometry, path)


def write_volume(volume: Volume, path: Path) -> None:
    write_nifti(volume.voxels, volume.geometry, path)
