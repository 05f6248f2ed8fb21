"""Looking at an object's pixels without holding the object in memory."""

import filecmp
import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pydicom
from pydicom.dataset import FileMetaDataset
from pydicom.filewriter import write_file_meta_info
from pydicom.pixels import iter_pixels
from pydicom.uid import UID

from hepacs.imaging.dicom.frames import frames_of
from hepacs.imaging.dicom.instances import DicomInstance, inflate, read_instances, transfer_syntax
from hepacs.imaging.dicom.pixels import same_pixels
from hepacs.imaging.dicom.syntaxes import DEFLATED, EXPLICIT


def has_pixels_of(new: DicomInstance, earlier: Path) -> bool:
    """Whatever transfer syntax each came in."""
    if "Rows" not in new.header or filecmp.cmp(new.path, earlier, shallow=False):
        return True
    if not (readable := read_instances([earlier])[0]):
        return False
    with inflated(new, new.path.parent) as one, inflated(readable[0], new.path.parent) as other:
        if not new.is_image:
            return _show_the_same(one.path, other.path)
        ours, theirs = frames_of(one), frames_of(other)
        return len(ours) == len(theirs) and all(map(same_pixels, ours, theirs))


@contextmanager
def inflated(instance: DicomInstance, folder: Path) -> Iterator[DicomInstance]:
    """A plain copy in `folder` stands in for a deflated object, which pydicom would inflate in memory."""
    header, copy = instance.header, folder / f"{uuid.uuid4().hex}.dcm"
    if transfer_syntax(header) != DEFLATED:
        yield instance
        return
    try:
        with instance.path.open("rb") as source, copy.open("xb") as target:
            meta = FileMetaDataset()
            meta.TransferSyntaxUID = UID(EXPLICIT)
            target.write(bytes(128) + b"DICM")
            write_file_meta_info(target, meta, enforce_standard=False)  # type: ignore[arg-type]
            target.writelines(inflate(source))
        yield read_instances([copy])[0][0]
    finally:
        copy.unlink(missing_ok=True)


def _show_the_same(one: Path, other: Path) -> bool:
    """For masks, screenshots and the like. One frame at a time, as they may be large."""
    try:
        return all(np.array_equal(*pair) for pair in zip(iter_pixels(one), iter_pixels(other), strict=True))
    except Exception:  # noqa: BLE001  each codec has its own
        return _digest_after_header(one) == _digest_after_header(other)


def _digest_after_header(path: Path) -> bytes:
    with path.open("rb") as file:
        pydicom.dcmread(file, defer_size="1 MB", stop_before_pixels=True)
        return hashlib.file_digest(file, "sha256").digest()
