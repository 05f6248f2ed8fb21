"""Decoding pixels, one frame at a time."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, cast

import imagecodecs
import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.encaps import encapsulate, get_frame
from pydicom.pixels import apply_modality_lut, get_decoder
from pydicom.uid import UID, JPEGTransferSyntaxes, RLELossless

from hepacs.domain.errors import InputError
from hepacs.imaging import large_arrays
from hepacs.imaging.dicom.elements import integer, items
from hepacs.imaging.dicom.frames import Frame
from hepacs.imaging.dicom.instances import DicomInstance, transfer_syntax
from hepacs.imaging.dicom.limits import check_voxels
from hepacs.imaging.volume import Volume

if TYPE_CHECKING:
    from hepacs.imaging.dicom.stacks import Stack

_END_OF_JPEG = b"\xff\xd9"
_AIR_HU = -1000
_JUMP_HU = 300
"""No anatomy moves nine pixels in ten by this much from one slice to the next; a wrong intercept does."""
_DENSER_THAN_BONE_HU = 4000


def load_volume(stack: "Stack") -> Volume:
    """The stack's rescaled values.

    Raises InputError if it is not a regular volume, cannot be decoded, or has values that cannot be right.
    """
    geometry, voxels = stack.geometry, load_frames(stack.frames)
    sample, shows_something = np.empty_like(voxels[:, ::4, ::4]), np.empty(len(voxels), bool)
    for slab, *_ in large_arrays.slabs(voxels.shape):
        sample[slab], shows_something[slab] = voxels[slab, ::4, ::4], np.ptp(voxels[slab], axis=(1, 2)) > 0
    shown = np.flatnonzero(shows_something)
    if len(shown) and not shows_something[shown[0] : shown[-1]].all():
        blank = stack.frames[shown[0] + shows_something[shown[0] :].argmin()]
        raise InputError(f"{blank.instance.name} is blank, between images that are not")
    if stack.modality == "CT" and len(shown):
        span = slice(shown[0], shown[-1] + 1)
        _check_hounsfield_units(sample[span].reshape(len(shown), -1), stack.frames[span])
    return Volume(voxels, geometry, stack.modality)


def _check_hounsfield_units(slices: NDArray[np.float32], frames: Sequence[Frame]) -> None:
    steps = np.diff(slices, axis=0)
    jumps = np.maximum((steps > _JUMP_HU).mean(axis=1), (steps < -_JUMP_HU).mean(axis=1)) > 0.9
    if jumps.any():
        names = " and ".join(dict.fromkeys(frame.instance.name for frame in frames[jumps.argmax() :][:2]))
        raise InputError(f"its values jump between two slices, so the rescale is wrong in one ({names})")
    is_raw = frames[0].rescale[1] is None and slices.min() >= 0
    if is_raw or (slices > _DENSER_THAN_BONE_HU).mean() > 0.2:
        raise InputError("its values are not Hounsfield units: its rescale or sign is missing or wrong")


def load_frames(frames: Sequence[Frame]) -> NDArray[np.float32]:
    rows, columns = frames[0].shape
    check_voxels(len(frames) * rows * columns)
    voxels = large_arrays.zeros((len(frames), rows, columns), np.float32)
    try:
        for slab, *_ in large_arrays.slabs(voxels.shape):
            for plane, frame in zip(voxels[slab], frames[slab], strict=True):
                _rescale(stored_values(frame), frame, plane)
    finally:
        _inflated.cache_clear()
    return voxels


def _rescale(stored: NDArray[np.integer], frame: Frame, out: NDArray[np.float32]) -> None:
    header, (slope, intercept) = frame.instance.header, frame.rescale
    if items(header, "ModalityLUTSequence"):
        try:
            out[:] = apply_modality_lut(stored, header)
        except Exception as error:  # pydicom has no one class for damaged input
            raise InputError(f"{frame.instance.name} has a damaged Modality LUT") from error
    else:
        out[:] = stored
        out *= slope or 1
        out += intercept or 0
    if (stated := frame.number("PixelPaddingValue")) is not None:
        # Padding that is darker than air passes for air. Other padding would pass for something.
        padding, is_ct = np.array(int(stated)).astype(stored.dtype), frame.string("Modality") == "CT"
        if padding == stored.max() > stored.min() or (padding < 0 and not is_ct):
            out[stored == padding] = _AIR_HU if is_ct else 0


def same_pixels(one: Frame, other: Frame) -> bool:
    try:
        return bool(np.array_equal(*load_frames([one, other])))
    except InputError:
        return False


def stored_values(frame: Frame) -> NDArray[np.integer]:
    """One frame before its rescale."""
    instance, index = frame.instance, (frame.frame_number or 1) - 1
    if instance.defect:
        raise InputError(instance.defect)
    check_voxels(frame.shape[0] * frame.shape[1])
    syntax = transfer_syntax(instance.header)
    try:
        if instance.pixel_offset is None:
            values = pydicom.pixels.pixel_array(_inflated(instance), index=index)
        else:
            values = _decode(instance, index)
        return values.reshape(frame.shape)
    except OSError as error:
        raise InputError(f"{instance.name} cannot be read: {error.strerror}") from error
    except Exception as error:  # each codec has its own
        cause = f"its pixel data ({UID(syntax).name}) cannot be decoded"
        raise InputError(f"{instance.name} is truncated or damaged: {cause}") from error


def _decode(instance: DicomInstance, index: int) -> NDArray[np.integer]:
    header, syntax = instance.header, UID(transfer_syntax(instance.header))
    allocated, signed = integer(header, "BitsAllocated"), integer(header, "PixelRepresentation")
    stored = min(integer(header, "BitsStored") or allocated, allocated)
    decode = partial(
        cast(Callable, get_decoder(syntax).as_array),  # Its options are annotated wrongly.
        rows=integer(header, "Rows"),
        columns=integer(header, "Columns"),
        samples_per_pixel=1,
        photometric_interpretation="MONOCHROME2",
        bits_allocated=allocated,
        bits_stored=stored,
        pixel_representation=signed,
        pixel_keyword="PixelData",
    )
    with instance.path.open("rb") as file:
        file.seek(instance.pixel_offset or 0)
        if not syntax.is_encapsulated:
            return decode(file, index=index, number_of_frames=instance.frame_count, pixel_vr="OW")[0]
        stream = get_frame(file, index, number_of_frames=instance.frame_count)
    # Some decoders paint what is missing grey, and others search for it for seconds.
    if syntax != RLELossless and _END_OF_JPEG not in stream[-1024:]:
        raise EOFError
    if syntax not in JPEGTransferSyntaxes:
        return decode(encapsulate([stream]), number_of_frames=1)[0]
    # pydicom's only plug-in for 12-bit JPEG is under the GPL. The shifts clear or sign the unused bits.
    values = imagecodecs.jpeg8_decode(stream).astype(f"{'i' if signed else 'u'}{allocated // 8}")
    return values << allocated - stored >> allocated - stored


@lru_cache(maxsize=1)
def _inflated(instance: DicomInstance) -> pydicom.Dataset:
    return pydicom.dcmread(instance.path)
