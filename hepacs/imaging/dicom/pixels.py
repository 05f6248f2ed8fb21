"""Decoding pixels, one frame at a time."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, cast

import imagecodecs
import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.encaps import encapsulate, get_frame
from pydicom.pixels import get_decoder
from pydicom.uid import UID, JPEGTransferSyntaxes, RLELossless

from hepacs.domain.errors import InputError
from hepacs.imaging.dicom.elements import integer
from hepacs.imaging.dicom.frames import Frame
from hepacs.imaging.dicom.instances import Instance, transfer_syntax
from hepacs.imaging.dicom.limits import check_voxels
from hepacs.imaging.volume import Volume

if TYPE_CHECKING:
    from hepacs.imaging.dicom.stacks import Stack

_END_OF_JPEG = b"\xff\xd9"


def load_volume(stack: "Stack") -> Volume:
    """The stack's rescaled values. Raises InputError if it is not a regular volume or cannot be decoded."""
    geometry = stack.geometry
    return Volume(load_frames(stack.frames), geometry, stack.modality)


def load_frames(frames: Sequence[Frame]) -> NDArray[np.float32]:
    rows, columns = frames[0].shape
    check_voxels(len(frames) * rows * columns)
    voxels = np.empty((len(frames), rows, columns), np.float32)
    try:
        for plane, frame in zip(voxels, frames, strict=True):
            plane[:] = stored_values(frame)
            if (slope := frame.number("RescaleSlope")) and slope != 1:
                plane *= slope
            if intercept := frame.number("RescaleIntercept"):
                plane += intercept
    finally:
        _inflated.cache_clear()
    return voxels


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


def _decode(instance: Instance, index: int) -> NDArray[np.integer]:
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
def _inflated(instance: Instance) -> pydicom.Dataset:
    return pydicom.dcmread(instance.path)
