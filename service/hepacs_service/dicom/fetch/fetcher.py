"""Bringing one study from an archive into the job store."""

import tempfile
from functools import cached_property
from pathlib import Path
from typing import Literal

from sqlalchemy import Select, func, select, update

from hepacs.domain.errors import HepacsError, InputError
from hepacs.settings import Peer, Settings
from hepacs.store import jobs, outbox
from hepacs.store.database import Database, DatabaseUnavailable
from hepacs.store.tables import Instance, Job, Series, Study, Transfer, TransferState
from hepacs.system.durable import make_folder
from hepacs_service.dicom.fetch import archives
from hepacs_service.intake.inbox import Inbox, OpenTransfer
from hepacs_service.intake.spool import Spool

Way = Literal["get", "move"]
SPOOL_SHARE = 0.8
DISK_RESERVE = 5
"""Backfill stops this many times further from a full disk than live scans do."""


class NoRoom(HepacsError):
    """The space that is left belongs to live scans."""


class Fetcher:
    def __init__(self, settings: Settings, database: Database, peer: Peer, way: Way | None = None) -> None:
        if way and peer.dicomweb:
            raise InputError(f"{peer.ae_title} is fetched from by DICOMweb, so --by does not apply.")
        self._settings, self._database, self._peer, self._way = settings, database, peer, way
        self._inbox = Inbox(settings, database)
        limits = settings.listener
        tighter = {
            "max_spool_gb": limits.max_spool_gb * SPOOL_SHARE,
            "min_free_disk_mb": limits.min_free_disk_mb * DISK_RESERVE,
        }
        self._spool = Spool(settings, limits.model_copy(update=tighter), database)

    def job_of(self, study_uid: str) -> int | None:
        with self._database.read() as session:
            return session.scalar(select(Job.id).join(Study).where(Study.study_instance_uid == study_uid))

    def has_come(self, study_uid: str) -> bool:
        """Whether the study is known, and no transfer of it was left unfinished."""
        with self._database.read() as session:
            states = session.scalars(select(Transfer.state).where(Transfer.id.in_(_transfers_of(study_uid))))
            return set(states) == {TransferState.RELEASED}

    def fetch(self, study_uid: str) -> int:
        """Gives the study's job. Raises NoRoom, Unreachable, or HepacsError if it did not come whole."""
        self._reserve(0)
        if self._moves:
            self._move(study_uid)
        else:
            self._download(study_uid)
        job_id = self.job_of(study_uid)
        if job_id is None:
            raise HepacsError(f"{self._peer.ae_title} reported no fault, but no image of the study came.")
        return job_id

    def deliver(self, job_id: int) -> None:
        """Have the job's results sent, however old its study is."""
        with self._database.write() as session:
            outbox.release(jobs.get(session, job_id, lock=True), self._settings)

    def is_withheld(self, job_id: int) -> bool:
        with self._database.read() as session:
            return bool(jobs.get(session, job_id).review.get("withheld"))

    @cached_property
    def _moves(self) -> bool:
        if self._way or self._peer.dicomweb:
            return self._way == "move"
        return not archives.offers_get(self._settings, self._peer)

    def _reserve(self, size: int) -> None:
        try:
            self._spool.reserve(size)
        except DatabaseUnavailable:
            raise
        except HepacsError as error:
            raise NoRoom(
                f"Fetching leaves the remaining space to live scans: for backfill, {error}."
            ) from None

    def _download(self, study_uid: str) -> None:
        # The study enters only once it is all here, so that no worker starts on half of it.
        files: list[Path] = []

        def keep(file: Path) -> None:
            self._reserve(file.stat().st_size)
            files.append(file.rename(file.with_stem(f"{file.stem}-{len(files)}")))

        make_folder(self._spool.incoming_dir)
        with tempfile.TemporaryDirectory(prefix="fetch-", dir=self._spool.incoming_dir) as folder:
            try:
                archives.download(self._settings, self._peer, study_uid, Path(folder), keep)
            except archives.Incomplete:
                # What is missing may be a private object that never can come. The worker weighs that.
                self._admit(files, is_whole=False)
                raise
            self._admit(files, is_whole=True)

    def _admit(self, files: list[Path], *, is_whole: bool) -> None:
        transfer, in_good_order, damaged = OpenTransfer(self._peer, backfill=True), False, []
        try:
            for file in files:
                try:
                    self._inbox.admit(file, transfer)
                except InputError as error:
                    damaged.append(error)
            in_good_order = is_whole and not damaged
        finally:
            self._inbox.close(transfer, in_good_order=in_good_order)
        if damaged:
            raise archives.Incomplete(f"{len(damaged)} of the study's objects cannot be used: {damaged[0]}.")

    def _move(self, study_uid: str) -> None:
        with self._database.read() as session:
            last_before = session.scalar(select(func.max(Transfer.id))) or 0
        try:
            with self._spool.expecting_move(study_uid):
                archives.move(self._settings, self._peer, study_uid)
        except BaseException as error:
            # The listener may have seen an orderly end. Only we know that images are missing.
            ours = Transfer.id.in_(_transfers_of(study_uid)) & (Transfer.id > last_before)
            with self._database.write() as session:
                session.execute(update(Transfer).where(ours).values(state=TransferState.BROKEN))
            if isinstance(error, HepacsError) and self.job_of(study_uid) is None:
                raise HepacsError(f"{error} A C-MOVE needs `hepacs serve` to be running.") from None
            raise


def _transfers_of(study_uid: str) -> Select[int]:
    return select(Instance.transfer_id).join(Series).join(Study).where(Study.study_instance_uid == study_uid)
