"""NIfTI files. nibabel, unlike ITK, keeps the shear of a tilted scan and notices a truncated file."""

import math
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from numpy.typing import NDArray

from hepacs.domain.errors import InputError
from hepacs.imaging.dicom.limits import check_voxels
from hepacs.imaging.volume import Geometry

_RAS_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MM_PER_UNIT = {"meter": 1000, "micron": 0.001}
_PLACING_FIELDS = (
    *("pixdim", "xyzt_units", "sform_code", "srow_x", "srow_y", "srow_z", "qform_code"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


@dataclass(frozen=True, eq=False)
class NiftiGeometry(Geometry):
    """A file states its grid twice, as sform and qform. Where they differ, programs differ on which holds."""

    header: nibabel.Nifti1Header
    other_affine: NDArray[np.float64]
    """By the qform, where `affine` is by the sform; else the same."""


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def read_nifti(path: Path) -> tuple[NDArray[np.generic], Geometry]:
    """A file's values, scaled if it says so, and their grid."""
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    try:
        image = nibabel.load(path, mmap=False)
        assert isinstance(image, nibabel.Nifti1Image)
        if image.ndim < 3 or math.prod(image.shape[3:]) != 1 or image.get_data_dtype().kind not in "iuf":
            raise InputError(f"{path.name} is not one three-dimensional volume of real numbers.")
        check_voxels(math.prod(image.shape))
        array = np.asarray(image.dataobj).reshape(image.shape[:3]).T
    except (ImageFileError, HeaderDataError) as error:
        raise InputError(f"{path.name} is not a readable NIfTI file.") from error
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path.name} is truncated or damaged.") from error
    affine = _RAS_LPS @ image.affine
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine)) < 1e-15:
        raise InputError(f"{path.name} has no valid voxel size or orientation.")
    # The matrix is stored in single precision, so an oblique one gives the voxel size only roughly.
    correction = np.array(image.header.get_zooms()[:3]) / np.linalg.norm(affine[:3, :3], axis=0)
    affine[:3, :3] *= np.where(np.abs(correction - 1) < 1e-5, correction, 1)
    other = affine.copy()
    if image.header["qform_code"] and image.header["sform_code"]:
        with suppress(HeaderDataError, ValueError):  # Nothing can have been placed by an invalid one.
            other = _RAS_LPS @ image.get_qform()
    for each in (affine, other):
        each[:3] *= _MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1)
    slices, rows, columns = array.shape
    geometry = NiftiGeometry((slices, rows, columns), affine, image.header, other)
    return np.ascontiguousarray(array, array.dtype.newbyteorder("=")), geometry


def write_nifti(array: NDArray[np.generic], geometry: Geometry, path: Path) -> None:
    """On a grid that was read from a file it repeats that file's forms, so every program overlays the two."""
    if not is_nifti(path):
        raise InputError(f"The output is NIfTI, so {path.name} must end in .nii or .nii.gz.")
    if isinstance(geometry, NiftiGeometry):
        image = nibabel.Nifti1Image(array.T, None)
        for name in _PLACING_FIELDS:
            image.header[name] = geometry.header[name]
    else:
        image = nibabel.Nifti1Image(array.T, _RAS_LPS @ geometry.affine)
        image.set_sform(image.affine, "scanner")
        image.set_qform(image.affine, "scanner", update_affine=False)
        image.header.set_xyzt_units("mm")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        nibabel.save(image, path)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from error
