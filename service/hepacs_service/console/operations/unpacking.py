"""What the files of an upload are, and the files inside its zip archives."""

import gzip
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from hepacs.domain.errors import InputError
from hepacs.settings import Settings
from hepacs_service.console.staging import MOST_FILES
from hepacs_service.readiness import short_of_disk

_ZIP, _GZIP = b"PK\x03\x04", b"\x1f\x8b"
_NIFTI_MARKS = ((344, b"n+1\0"), (4, b"n+2\0"))


def unpack(folder: Path, settings: Settings) -> list[Path]:
    """Every file, with NIfTI ones named as such. No name from an archive reaches the disk."""
    files: list[Path] = []
    limit_mb, size = settings.console.max_unpacked_mb, 0

    def count(more_bytes: int, more_files: int = 0) -> None:
        nonlocal size
        size += more_bytes
        if size > limit_mb * 2**20:
            raise InputError(f"unpacked, the upload is over the limit of {limit_mb:,} MB")
        if len(files) + more_files > MOST_FILES:
            raise InputError(f"unpacked, the upload is over the limit of {MOST_FILES:,} files")
        if short_of_disk(settings, more_bytes):
            raise InputError("the server's disk is too full to unpack this upload")

    try:
        for path in sorted(folder.iterdir()):
            if not _head(path).startswith(_ZIP):
                count(path.stat().st_size, 1)
                files.append(path)
                continue
            with zipfile.ZipFile(path) as archive:
                members = [each for each in archive.infolist() if _is_content(each)]
                # zipfile gives no more of a member than it declares, so the sum is known beforehand.
                count(sum(member.file_size for member in members), len(members))
                files += _extracted(archive, members, path)
        for path in files:
            if _head(path).startswith(_GZIP):
                with gzip.open(path) as packed:
                    while chunk := packed.read(2**22):
                        count(len(chunk))
        return [_named(path) for path in files]
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError):
        raise InputError("a packed file is damaged or cut short") from None


def _is_content(member: zipfile.ZipInfo) -> bool:
    from_macos = PurePosixPath(member.filename).name.startswith("._")
    return not (member.is_dir() or from_macos)


def _extracted(archive: zipfile.ZipFile, members: list[zipfile.ZipInfo], path: Path) -> Iterator[Path]:
    for number, member in enumerate(members, 1):
        if member.flag_bits & 1:
            raise InputError("the zip archive has a password; unpack it and upload the folder")
        # The other methods inflate a whole chunk at once, however large it becomes.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(
                "the zip archive is packed by an unusual method; unpack it and upload the folder"
            )
        target = path.with_name(f"file {number} of zipped {path.name}")
        with archive.open(member) as source, target.open("xb") as copy:
            shutil.copyfileobj(source, copy)
        if _head(target).startswith(_ZIP) and member.filename.lower().endswith(".zip"):
            raise InputError("the zip archive holds another; upload the inner one")
        yield target


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(352)


def _named(path: Path) -> Path:
    head, suffix = _head(path), ".nii"
    if head.startswith(_GZIP):
        with suppress(OSError), gzip.open(path) as packed:
            head, suffix = packed.read(352), ".nii.gz"
    is_nifti = any(head[at : at + len(mark)] == mark for at, mark in _NIFTI_MARKS)
    return path.rename(path.with_name(path.name + suffix)) if is_nifti else path
