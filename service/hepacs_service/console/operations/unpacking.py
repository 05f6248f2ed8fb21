"""What the files of an upload are, and the files inside its archives."""

import gzip
import shutil
import tarfile
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO

from hepacs.domain.errors import InputError
from hepacs.settings import Settings
from hepacs_service.console.staging import MOST_FILES
from hepacs_service.readiness import short_of_disk

_HEAD = 352
_ZIP, _GZIP = b"PK\x03\x04", b"\x1f\x8b"
_DICOM, _TAR, _NIFTI = ((128, b"DICM"),), ((257, b"ustar"),), ((344, b"n+1\0"), (4, b"n+2\0"))
_OTHER_ARCHIVES = {b"7z\xbc\xaf": "7z", b"Rar!": "RAR", b"BZh": "bzip2", b"\xfd7zXZ": "xz"}
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError)
_INSTEAD = "unpack it and upload the folder"
_LARGEST_TAR_HEADER = 2**22


@dataclass
class Contents:
    """No name from an upload or an archive reaches the disk."""

    settings: Settings
    files: dict[Path, str] = field(default_factory=dict)
    """Each with the name that the user knows it by. NIfTI files have their suffix."""
    unread: list[str] = field(default_factory=list)
    """A sentence on each archive that may hold images, and was not opened."""
    _bytes: int = 0
    _members: int = 0

    def add(self, path: Path, name: str, *, opens: bool) -> None:
        """`opens` is false inside an archive, which is no reason to open another."""
        head = _head(path)
        try:
            inner = self._inflated_head(path) if head.startswith(_GZIP) else head
            if kind := next(
                (kind for magic, kind in _OTHER_ARCHIVES.items() if head.startswith(magic)), None
            ):
                self.unread.append(f"“{name}” is a {kind} archive; {_INSTEAD}")
            elif not (head.startswith(_ZIP) or _has(inner, _TAR)):
                self.files[_as_readable(path, head, inner)] = name
            elif opens:
                members = self._unzipped(path) if head.startswith(_ZIP) else self._untarred(path)
                for member, member_name in members:
                    self.add(member, member_name, opens=False)
            elif _may_hold_images(path):
                self.unread.append(f"the archive holds another, “{name}”; upload the inner one")
        except _DAMAGE:
            cause = f"“{name}” is damaged or cut short"
            if opens:
                raise InputError(cause) from None
            self.unread.append(cause)

    def count(self, more_bytes: int, more_files: int = 0) -> None:
        self._bytes, self._members = self._bytes + more_bytes, self._members + more_files
        if self._bytes > (limit_mb := self.settings.console.max_unpacked_mb) * 2**20:
            raise InputError(f"unpacked, the upload is over the limit of {limit_mb:,} MB")
        if self._members > MOST_FILES:
            raise InputError(f"unpacked, the upload is over the limit of {MOST_FILES:,} files")
        if short_of_disk(self.settings, more_bytes):
            raise InputError("the server's disk is too full to unpack this upload")

    def _inflated_head(self, path: Path) -> bytes:
        with gzip.open(path) as packed:
            self.count(len(head := packed.read(_HEAD)))
            while not _has(head, _TAR) and (chunk := packed.read(2**22)):  # a tar's members are counted
                self.count(len(chunk))
        return head

    def _unzipped(self, path: Path) -> Iterator[tuple[Path, str]]:
        with zipfile.ZipFile(path) as archive:
            members = [
                each for each in archive.infolist() if not each.is_dir() and _is_content(each.filename)
            ]
            # zipfile gives no more of a member than it declares, so the sum is known beforehand.
            self.count(sum(member.file_size for member in members), len(members))
            for member in members:
                if fault := _obstacle(member):
                    raise InputError(f"the zip archive {fault}; {_INSTEAD}")
                yield self._extracted(archive.open(member), path), member.filename

    def _untarred(self, path: Path) -> Iterator[tuple[Path, str]]:
        opener = _Inflating if _head(path).startswith(_GZIP) else open
        with opener(path, "rb") as file, tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                self.count(max(member.size, tarfile.BLOCKSIZE), 1)
                if member.isfile() and _is_content(member.name) and (source := archive.extractfile(member)):
                    yield self._extracted(source, path), member.name
            # tarfile takes a header that is cut short for the end.
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError

    def _extracted(self, source: IO[bytes], archive: Path) -> Path:
        target = archive.with_name(f"member {uuid.uuid4().hex}")
        with source, target.open("xb") as copy:
            shutil.copyfileobj(source, copy)
        return target


class _Inflating(gzip.GzipFile):
    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= _LARGEST_TAR_HEADER:  # tarfile would hold all of it in memory
            raise tarfile.ReadError
        return super().read(size)


def unpack(uploaded: dict[Path, str], settings: Settings) -> Contents:
    """Raises InputError past a limit, and for an archive that is damaged or locked."""
    contents, heads = Contents(settings), {path: _head(path) for path in uploaded}
    has_images = any(_has(head, _DICOM) for head in heads.values())
    for path, name in uploaded.items():
        is_zip = heads[path].startswith(_ZIP)
        # Beside images, as on a hospital's CD, an archive is mostly a part of the viewer.
        if not (has_images and is_zip and not _may_hold_images(path)):
            contents.count(0 if is_zip else path.stat().st_size, not is_zip)
            contents.add(path, name, opens=True)
    return contents


def _may_hold_images(path: Path) -> bool:
    with suppress(*_DAMAGE), zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if _obstacle(member):
                return True
            with archive.open(member) as file:
                if _has(file.read(_HEAD), _DICOM + _NIFTI) or member.filename.endswith(".nii.gz"):
                    return True
        return False
    return True


def _obstacle(member: zipfile.ZipInfo) -> str | None:
    if member.flag_bits & 1:
        return "has a password"
    # The other methods inflate a whole chunk at once, however large it becomes.
    is_usual = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    return None if is_usual else "is packed by an unusual method"


def _is_content(name: str) -> bool:
    return not PurePosixPath(name).name.startswith("._")  # macOS's notes on a file


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD)


def _has(head: bytes, signatures: tuple[tuple[int, bytes], ...]) -> bool:
    return any(head.startswith(signature, at) for at, signature in signatures)


def _as_readable(path: Path, head: bytes, inner: bytes) -> Path:
    is_packed = head.startswith(_GZIP)
    if _has(inner, _NIFTI):
        return path.rename(path.with_name(f"{path.name}.nii{'.gz' * is_packed}"))
    if is_packed and _has(inner, _DICOM):
        with gzip.open(path) as packed, (path := path.with_name(f"{path.name}.dcm")).open("xb") as copy:
            shutil.copyfileobj(packed, copy)
    return path
