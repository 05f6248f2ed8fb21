"""Uploaded files, from their arrival until they become a job."""

import secrets
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from fastapi import HTTPException

from hepacs.settings import Settings
from hepacs.system.durable import make_folder
from hepacs_service.readiness import short_of_disk

MOST_FILES = 20_000
_MOST_OPEN = 5
"""For one user. One more takes the place of the oldest."""
_ABANDONED_SECONDS = 3600


@dataclass
class Upload:
    owner: int
    folder: Path
    files: dict[Path, str] = field(default_factory=dict)
    """With the names that they were sent under."""
    is_open: bool = True
    size: int = 0
    touched_at: float = field(default_factory=time.monotonic)


class Staging:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._root = settings, settings.data_dir / "uploads"
        self._uploads: dict[str, Upload] = {}
        shutil.rmtree(self._root, ignore_errors=True)

    def open(self, owner: int) -> str:
        own = [key for key, upload in list(self._uploads.items()) if upload.owner == owner]
        for key in own[: 1 - _MOST_OPEN]:
            self.discard(key)
        key = secrets.token_hex(16)
        make_folder(self._root / key)
        self._uploads[key] = Upload(owner, self._root / key)
        return key

    def get(self, key: str, owner: int) -> Upload:
        upload = self._uploads.get(key)
        if upload is None or upload.owner != owner:
            raise HTTPException(404, "There is no such upload, or it has lapsed. Send the files again.")
        upload.touched_at = time.monotonic()
        return upload

    def take(self, key: str) -> bool:
        """Makes its folder the caller's to remove. False if the upload was cancelled first."""
        return self._uploads.pop(key, None) is not None

    async def receive(
        self, key: str, owner: int, content: AsyncIterator[bytes], announced: int, name: str
    ) -> Upload:
        """Add one file. Its name on the disk is ours, and what it is shows from its content."""
        upload = self.get(key, owner)
        if not upload.is_open:
            raise HTTPException(409, "This upload is being analysed, and takes no more files.")
        path = upload.folder / f"file {len(upload.files) + 1}"
        upload.files[path] = name or path.name
        try:
            if len(upload.files) > MOST_FILES:
                raise HTTPException(413, f"An upload may have {MOST_FILES:,} files at most.")
            self._check_room(upload, announced)
            with path.open("xb") as file:
                async for chunk in content:
                    self._check_room(upload, len(chunk))
                    upload.size += file.write(chunk)
                    upload.touched_at = time.monotonic()
        except BaseException:
            self.discard(key)  # a scan that lacks a file must not be analysed
            raise
        return upload

    def discard(self, key: str) -> None:
        if upload := self._uploads.pop(key, None):
            shutil.rmtree(upload.folder, ignore_errors=True)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder for patient data that is needed for a moment. After a crash, the next start removes it."""
        make_folder(self._root)
        with tempfile.TemporaryDirectory(dir=self._root) as folder:
            yield Path(folder)

    def discard_abandoned(self) -> None:
        for key, upload in list(self._uploads.items()):
            if time.monotonic() - upload.touched_at > _ABANDONED_SECONDS:
                self.discard(key)

    def _check_room(self, upload: Upload, more_bytes: int) -> None:
        limit = self._settings.console.max_upload_mb
        if upload.size + more_bytes > limit * 2**20:
            raise HTTPException(413, f"The upload is over the limit of {limit:,} MB.")
        if short_of_disk(self._settings, more_bytes):
            raise HTTPException(507, "The server's disk is too full to take this upload.")
