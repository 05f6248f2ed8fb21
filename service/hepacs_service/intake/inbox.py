"""The one way in for DICOM objects. When `admit` returns, the object survives a power cut."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from hepacs.domain.errors import InputError
from hepacs.settings import Peer, Settings
from hepacs.store import jobs, outbox
from hepacs.store.base import now
from hepacs.store.database import Database
from hepacs.store.tables import Instance, Job, JobStatus, Role, Series, Study, Transfer, TransferState
from hepacs.system.durable import make_folder, sync
from hepacs_service.intake import moves
from hepacs_service.intake.arrival import Arrival
from hepacs_service.intake.conflicts import reconcile
from hepacs_service.intake.open_series import SETTLE_SECONDS, Followers, OpenSeries
from hepacs_service.intake.space import Space

log = logging.getLogger(__name__)


@dataclass
class OpenTransfer:
    """The objects that one association, or one fetch, brings."""

    peer: Peer
    backfill: bool = False
    transfer_id: int | None = None
    job_ids: set[int] = field(default_factory=set)
    images: Counter[str] = field(default_factory=Counter)
    """Frames so far, by series."""
    open_series: OpenSeries | None = None

    def is_completed_by(self, arrival: Arrival) -> bool:
        """Only a hint of when to look; the worker weighs the evidence."""
        return self.images[arrival.uid("Series")] == arrival.announced_images

    def series_continued_by(self, arrival: Arrival) -> OpenSeries | None:
        """The open one, if this is another sound image of it, and not its last."""
        series = self.open_series
        is_kin = series and series.kinship == arrival.kinship and arrival.instance.is_image
        return series if is_kin and not arrival.damage and not self.is_completed_by(arrival) else None


class Inbox:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self.database = settings, database
        self._space = Space(settings.data_dir, settings.listener, database)
        self._followers = Followers(database, settings.data_dir)
        self.incoming_dir = settings.data_dir / "incoming"
        """For files on their way in. It is on the spool's file system, so they are linked and not copied."""

    def admit(self, file: Path, transfer: OpenTransfer) -> None:
        """Put a file into the spool as well, and record it. Raises InputError if it is damaged."""
        arrival = Arrival.read(file)
        if arrival.is_ours():
            return
        self._space.take(arrival.size)
        kept = self._settings.spool_dir / f"{now():%Y-%m-%d-%H}" / file.name
        make_folder(kept.parent)
        kept.hardlink_to(file)
        sync(kept)
        transfer.images[arrival.uid("Series")] += arrival.instance.frame_count
        series = transfer.series_continued_by(arrival)
        if series and self._followers.add(series, arrival.uid("SOP"), kept, arrival.size):
            return
        sync(kept.parent)
        try:
            self._record(arrival, kept, transfer)
        except IntegrityError:  # another association has just created the same study
            self._record(arrival, kept, transfer)
        if arrival.damage:
            raise InputError(arrival.damage)

    def _record(self, arrival: Arrival, kept: Path, transfer: OpenTransfer) -> None:
        """Any object, with the study, job, series and transfer that it may be the first of."""
        transfer.backfill |= moves.is_announced(self.incoming_dir, arrival.uid("Study"))
        with self.database.write() as session:
            job = _locked_job(session, arrival, transfer)
            # A live send lifts a fetched job, and a fetch never puts back a live one that is under way.
            if job.backfill and not transfer.backfill:
                outbox.make_live(job)
            job.backfill = transfer.backfill and (job.backfill or job.due_at is None)
            instance = Instance(
                series_id=_series_id(session, arrival, job.study),
                transfer_id=transfer.transfer_id or _open_transfer(session, transfer),
                sop_instance_uid=arrival.uid("SOP"),
                role=arrival.role(trusted_for_corrections=transfer.peer.trusted_for_corrections),
                problem=arrival.damage,
                path=str(kept.relative_to(self._settings.data_dir)),
                size=arrival.size,
            )
            is_new = reconcile(session, arrival, instance, job.study, self._settings.data_dir)
            if is_new:
                session.add(instance)
                if instance.role is not Role.OTHER or not job.revision:
                    lull = 0 if transfer.is_completed_by(arrival) else SETTLE_SECONDS
                    _schedule(job, instance.role, lull)
        transfer.transfer_id, transfer.open_series = instance.transfer_id, None
        transfer.job_ids.add(job.id)
        if not is_new:
            kept.unlink()
        elif instance.role is Role.IMAGE:
            transfer.open_series = OpenSeries(
                arrival.kinship, job.id, instance.series_id, instance.transfer_id
            )

    def close(self, transfer: OpenTransfer, *, in_good_order: bool) -> None:
        """Record how a transfer ended, and have its jobs looked at again. Later calls do nothing."""
        transfer_id, transfer.transfer_id = transfer.transfer_id, None
        if transfer_id is None:
            return
        state = TransferState.RELEASED if in_good_order else TransferState.BROKEN
        # After a lone image the next association is probably on its way.
        more_to_come = transfer.images.total() == 1
        with self.database.write() as session:
            touched = select(Job).where(Job.id.in_(transfer.job_ids)).order_by(Job.id).with_for_update()
            for job in session.scalars(touched):
                if job.due_at and in_good_order and not more_to_come:
                    job.due_at = now()
                elif job.status is JobStatus.NEEDS_REVIEW and in_good_order:
                    jobs.inputs_changed(job, JobStatus.QUEUED, "gpu")
            # A fetch that saw its C-MOVE fail may have marked the transfer already.
            still_open = update(Transfer).filter_by(id=transfer_id, state=TransferState.OPEN)
            session.execute(still_open.values(state=state))

    def clear_up(self) -> None:
        """After a listener that died. The rest of `incoming_dir` is a fetch's, which may be under way."""
        make_folder(self.incoming_dir)
        for file in self.incoming_dir.glob("*.dcm"):
            file.unlink()
        with self.database.write() as session:
            session.execute(
                update(Transfer).filter_by(state=TransferState.OPEN).values(state=TransferState.BROKEN)
            )


def _locked_job(session: Session, arrival: Arrival, transfer: OpenTransfer) -> Job:
    query = select(Job, Study).join(Study).where(Study.study_instance_uid == arrival.uid("Study"))
    if found := session.execute(query.with_for_update(of=Job)).first():
        found[0].study = found[1]
        return found[0]
    sender = transfer.peer.ae_title
    job = Job(study=arrival.study(sender), status=JobStatus.RECEIVING, backfill=transfer.backfill)
    session.add(job)
    session.flush()
    log.info("Job %d: receiving from %s.", job.id, sender)
    return job


def _open_transfer(session: Session, transfer: OpenTransfer) -> int:
    peer = transfer.peer
    # A fetch brings the whole study, whatever the peer's routing would have chosen.
    row = Transfer(sender=peer.ae_title, arterial_only=peer.arterial_only and not transfer.backfill)
    session.add(row)
    session.flush()
    return row.id


def _series_id(session: Session, arrival: Arrival, study: Study) -> int:
    query = select(Series.id).filter_by(study_id=study.id, series_instance_uid=arrival.uid("Series"))
    if known := session.scalar(query):
        return known
    session.add(series := arrival.series(study))
    session.flush()
    return series.id


def _schedule(job: Job, role: Role, lull: float) -> None:
    if role in (Role.MASK, Role.OFFERED_MASK) and job.chosen:
        jobs.inputs_changed(job, JobStatus.QUEUED, "cpu")
        return
    job.last_image_at, job.chosen = now(), None
    if job.review.get("images_complete"):
        job.review = job.review | {"images_complete": False}
    jobs.inputs_changed(job, JobStatus.RECEIVING, "gpu", lull)
