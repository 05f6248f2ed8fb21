"""Reading the headers of DICOM files, and noticing the files that are damaged."""

import io
import os
import re
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import pydicom
from pydicom.dataset import Dataset, FileDataset, FileMetaDataset
from pydicom.filereader import read_dataset
from pydicom.misc import is_dicom
from pydicom.tag import BaseTag
from pydicom.uid import UID, MediaStorageDirectoryStorage

from hepacs.domain.errors import InputError
from hepacs.imaging.dicom import limits
from hepacs.imaging.dicom.elements import integer, string
from hepacs.imaging.dicom.syntaxes import BIG_ENDIAN, DECODABLE, DEFLATED, EXPLICIT, IMAGE_CLASSES, IMPLICIT

_UNDEFINED_LENGTH = 0xFFFFFFFF
_ITEM = b"\xfe\xff\x00\xe0"
_END_OF_ITEMS = b"\xfe\xff\xdd\xe0"
_SUFFIXES = (".dcm", ".dicom", ".ima")
_DIGITS = re.compile(r"\d+")
_TRUNCATED = "is truncated: it ends before its pixel data does"


@dataclass(frozen=True, eq=False)
class DicomInstance:
    """One DICOM file, without its pixels."""

    path: Path
    header: Dataset
    defect: str | None = None
    """Why this image cannot be used. It is still listed, so that its series is known to be broken."""
    pixel_offset: int | None = None
    """Where the pixel data's value starts in the file. None in a deflated file."""

    @property
    def name(self) -> str:
        return name_of(self.path)

    @property
    def is_image(self) -> bool:
        return sop_class(self.header) in IMAGE_CLASSES

    @property
    def frame_count(self) -> int:
        return max(integer(self.header, "NumberOfFrames"), 1)


def sop_class(header: Dataset) -> str:
    return string(header, "SOPClassUID") or string(header.file_meta, "MediaStorageSOPClassUID")


def transfer_syntax(header: Dataset) -> str:
    """As stated, or for a file without meta information as its elements are encoded."""
    if stated := string(header.file_meta, "TransferSyntaxUID"):
        return stated
    implicit, little_endian = header.original_encoding
    return IMPLICIT if implicit else EXPLICIT if little_endian else BIG_ENDIAN


def name_of(path: Path) -> str:
    """For messages. An archive from another system leaves names that are not UTF-8, which JSON refuses."""
    return os.fsencode(path.name).decode(errors="replace")


def files_in(folder: Path) -> list[Path]:
    """Every file under a folder, at any depth and through links, or the one file that is named.

    A folder that cannot be listed is given in place of its files, so that reading them reports it.
    """
    if not folder.exists():
        raise InputError(f"{folder} does not exist")
    if folder.is_file():
        return [folder]
    paths: list[Path] = []
    seen = set()
    walk = os.walk(folder, onerror=lambda error: paths.append(Path(error.filename)), followlinks=True)
    for root, subfolders, names in walk:
        if (real := os.path.realpath(root)) in seen:
            subfolders.clear()
        else:
            seen.add(real)
            paths += [Path(root, name) for name in names]
    return sorted(paths)


def read_instances(paths: Iterable[Path]) -> tuple[list[DicomInstance], list[str]]:
    """The DICOM files among `paths`, and a sentence for each file that is unreadable or damaged."""
    instances, problems = [], []
    for path in paths:
        try:
            instance = _read(path)
        except InputError as error:
            problems.append(f"{name_of(path)} {error}")
            continue
        instances.append(instance)
        if instance.defect:
            problems.append(instance.defect)
    return instances, problems


def lost_images(paths: Iterable[Path], instances: Sequence[DicomInstance]) -> list[Path]:
    """Of the `paths` that gave no instance, those that may have been images. Their series is not known."""
    read = {instance.path for instance in instances}
    # Systems keep their own notes in hidden files, and macOS names them after the images.
    unread = [path for path in paths if path not in read and not path.name.startswith(".")]
    named_alike = {_DIGITS.sub("0", each.path.name) for each in instances if each.is_image}
    return [path for path in unread if _DIGITS.sub("0", path.name) in named_alike or _may_be_dicom(path)]


def _may_be_dicom(path: Path) -> bool:
    try:
        if path.suffix.lower() in _SUFFIXES or path.is_dir():
            return True
        return path.is_file() and is_dicom(path)
    except OSError:
        return True


def _read(path: Path) -> DicomInstance:
    try:
        if not path.is_file():
            raise InputError("is a folder that cannot be read" if path.is_dir() else "is not a regular file")
        with path.open("rb") as file:
            header = _read_header(file)
            if sop_class(header) not in IMAGE_CLASSES:
                return DicomInstance(path, header)
            try:
                return DicomInstance(path, header, pixel_offset=_find_pixels(file, header))
            except InputError as error:
                return DicomInstance(path, header, defect=f"{name_of(path)} {error}")
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from error


def _read_header(file: BinaryIO) -> Dataset:
    start = file.read(1024)
    has_preamble = start[128:132] == b"DICM"
    # Older archives keep the bare dataset, which opens with group 2 or 8.
    if not has_preamble and start[:2] not in (b"\x02\x00", b"\x08\x00"):
        raise InputError("is not a DICOM file" if start else "is empty, so not a DICOM file")
    try:
        file.seek(132)
        meta = _read_meta(file) if has_preamble and DEFLATED.encode() in start else FileMetaDataset()
        if string(meta, "TransferSyntaxUID") == DEFLATED:
            header = FileDataset(file.name, _deflated_header(file), None, meta, is_implicit_VR=False)
        else:
            file.seek(0)
            header = pydicom.dcmread(file, limits.HEADER_BYTES, stop_before_pixels=True, force=True)
        known = sop_class(header)
    except InputError:
        raise
    except Exception as error:  # pydicom has no one class for damaged input
        raise InputError("is truncated or damaged: its DICOM header cannot be parsed") from error
    ends_early = (
        not string(header, "SOPInstanceUID") and not file.read(1) and known != MediaStorageDirectoryStorage
    )
    if not known or ends_early:
        raise InputError("is truncated or not a DICOM file: it does not say what it is")
    return header


def _read_meta(file: BinaryIO) -> FileMetaDataset:
    return FileMetaDataset(read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2))


def inflate(file: BinaryIO) -> Iterator[bytes]:
    """The data set of a deflated DICOM file, in pieces: pydicom would inflate all of it in memory.

    Raises InputError past the limit of size, and EOFError or zlib.error if the file is damaged.
    """
    file.seek(132)
    _read_meta(file)
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while not inflater.eof:
        if not (chunk := file.read(2**12)):
            raise EOFError
        size += len(piece := inflater.decompress(chunk))
        if size > limits.MAX_INFLATED_BYTES:
            raise InputError(f"inflates to more than the limit of {limits.MAX_INFLATED_BYTES:,} bytes")
        yield piece


def _deflated_header(file: BinaryIO) -> Dataset:
    def is_bulk(tag: BaseTag, _: str | None, length: int) -> bool:
        return tag.group >= 0x7FE0 or limits.HEADER_BYTES < length < _UNDEFINED_LENGTH

    start = io.BytesIO()
    start.writelines(piece for piece in inflate(file) if start.tell() < limits.HEADER_BYTES)
    start.seek(0)
    return read_dataset(start, is_implicit_VR=False, is_little_endian=True, stop_when=is_bulk)


def _find_pixels(file: BinaryIO, header: Dataset) -> int | None:
    """Checks that all the pixel data is there, from the end of the header at which `file` stands."""
    syntax = transfer_syntax(header)
    if syntax not in DECODABLE:
        raise InputError(f"has a transfer syntax that cannot be decoded ({UID(syntax).name})")
    frames = max(integer(header, "NumberOfFrames"), 1)
    if frames > limits.MAX_FRAMES:
        raise InputError(f"has {frames:,} frames, over the limit of {limits.MAX_FRAMES:,}")
    if syntax == DEFLATED:
        return None
    opening = file.read(8)
    if opening[4:6] in (b"OB", b"OW", b"UN"):
        opening = opening[:4] + file.read(4)
    if len(opening) < 8:
        raise InputError(_TRUNCATED)
    group, element, length = struct.unpack(">HHI" if syntax == BIG_ENDIAN else "<HHI", opening)
    if (group, element) != (0x7FE0, 0x0010):
        raise InputError("has no integer pixel data")
    offset = file.tell()
    if length == _UNDEFINED_LENGTH:
        while (item := file.read(8))[:4] == _ITEM:
            file.seek(int.from_bytes(item[4:], "little"), os.SEEK_CUR)
        if item[:4] != _END_OF_ITEMS:
            raise InputError(_TRUNCATED)
    else:
        pixels = frames * integer(header, "Rows") * integer(header, "Columns")
        present = min(length, os.fstat(file.fileno()).st_size - offset)
        if present < pixels * integer(header, "BitsAllocated") // 8:
            raise InputError(_TRUNCATED)
    return offset
