"""The one way in for DICOM objects. When `admit` returns, the object survives a power cut."""

import datetime as dt
import logging
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import bindparam, insert, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from hepacs.domain.errors import InputError
from hepacs.settings import Peer, Settings
from hepacs.store import jobs, outbox
from hepacs.store.base import after, now
from hepacs.store.database import Database
from hepacs.store.tables import Instance, Job, JobStatus, Role, Series, Study, Transfer, TransferState
from hepacs.system.durable import make_folder
from hepacs_service.intake.arrival import Arrival
from hepacs_service.intake.conflicts import SETTLE_SECONDS, reconcile
from hepacs_service.intake.rejection_notes import apply_rejection, read_rejection
from hepacs_service.intake.spool import Spool

log = logging.getLogger(__name__)

RECENT_DAYS = 7
"""The results of an older study are withheld if it was only fetched."""
# A job that is still `receiving` is as the image before left it, but for its revision and its times.
_POSTPONE = (
    update(Job)
    .where(Job.id == bindparam("job"), Job.status == JobStatus.RECEIVING)
    .values(revision=Job.revision + 1)
)
_KNOWN = select(Instance.id).where(Instance.sop_instance_uid == bindparam("uid")).limit(1)


@dataclass
class OpenTransfer:
    """The objects that one association, or one fetch, brings."""

    peer: Peer
    backfill: bool = False
    transfer_id: int | None = None
    job_ids: set[int] = field(default_factory=set)
    images: Counter[str] = field(default_factory=Counter)
    """Frames so far, by series."""
    objects: int = 0
    open_series: dict[tuple[str, ...], tuple[int, int]] = field(default_factory=dict)
    """The job and the series of the last image, by its `series_key`."""

    def is_completed_by(self, arrival: Arrival) -> bool:
        """Only a hint of when to look; the worker weighs the evidence."""
        return self.images[arrival.uid("Series")] == arrival.announced_images


class Inbox:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self.database = settings, database
        self._spool = Spool(settings, settings.listener, database)
        self.incoming_dir = self._spool.incoming_dir

    def admit(self, file: Path, transfer: OpenTransfer) -> None:
        """Link a file from `incoming` into the spool, and record it.

        Raises InputError if it is damaged, and HepacsError or OSError if it cannot be stored now.
        """
        arrival = Arrival.read(file)
        if arrival.is_ours():
            return
        self._spool.reserve(arrival.size)
        spooled = self._spool.add(file)
        transfer.images[arrival.uid("Series")] += arrival.instance.frame_count
        transfer.objects += 1
        is_recorded = False
        try:
            is_recorded = self._continue_series(arrival, spooled, transfer) or self._record(
                arrival, spooled, transfer
            )
        except IntegrityError:  # another association has just created the same study
            is_recorded = self._record(arrival, spooled, transfer)
        finally:
            if not is_recorded:  # nothing would find the file again, not even an erasure of its job
                spooled.unlink(missing_ok=True)
        if arrival.damage:
            raise InputError(arrival.damage)

    def _continue_series(self, arrival: Arrival, spooled: Path, transfer: OpenTransfer) -> bool:
        """Record, at a fraction of the cost, a new image in the middle of a series. Says if it was one."""
        ids = transfer.open_series.get(arrival.series_key)
        if not ids or not arrival.instance.is_image or arrival.damage or transfer.is_completed_by(arrival):
            return False
        uid, path = arrival.uid("SOP"), str(spooled.relative_to(self._settings.data_dir))
        with self.database.write() as session:
            execute = session.connection().execute
            # This comes first as it locks the job, against the same image on another association.
            times = {"job": ids[0], "due_at": after(SETTLE_SECONDS), "last_image_at": now()}
            if not execute(_POSTPONE, times).rowcount or execute(_KNOWN, {"uid": uid}).first():
                return False
            row = {"series_id": ids[1], "transfer_id": transfer.transfer_id, "sop_instance_uid": uid}
            execute(insert(Instance), row | {"role": Role.IMAGE, "path": path, "size": arrival.size})
        return True

    def _record(self, arrival: Arrival, spooled: Path, transfer: OpenTransfer) -> bool:
        """Any object, with the study, series and transfer that it may be the first of. Says if it is new."""
        rejection, data_dir = read_rejection(arrival.instance.header), self._settings.data_dir
        transfer.backfill |= self._spool.expects_move(arrival.uid("Study"))
        with self.database.write() as session:
            job = _locked_job(session, arrival, transfer)
            # A live send makes a fetched job live, and a fetch never demotes a live job that is under way.
            if job.backfill and not transfer.backfill:
                outbox.make_live(job)
            job.backfill = transfer.backfill and (job.backfill or job.due_at is None)
            if not transfer.backfill and arrival.instance.is_image:
                outbox.release(job, self._settings)
            instance = Instance(
                series_id=_series_id(session, arrival, job.study),
                transfer_id=transfer.transfer_id or _open_transfer(session, transfer),
                sop_instance_uid=arrival.uid("SOP"),
                role=arrival.role(trusted_for_corrections=transfer.peer.trusted_for_corrections),
                problem=arrival.damage,
                path=str(spooled.relative_to(self._settings.data_dir)),
                size=arrival.size,
            )
            # A note often names the patient as PACS has corrected them, which contradicts nothing.
            is_new = not rejection and reconcile(session, arrival, instance, job, data_dir)
            if rejection:
                apply_rejection(session, job, instance, *rejection, data_dir)
            elif is_new:
                session.add(instance)
                if instance.role not in (Role.OTHER, Role.DISMISSED) or not job.revision:
                    delay = 0 if transfer.is_completed_by(arrival) else SETTLE_SECONDS
                    _schedule(job, instance.role, delay)
        transfer.transfer_id, transfer.open_series = instance.transfer_id, {}
        transfer.job_ids.add(job.id)
        if is_new and instance.role is Role.IMAGE:
            transfer.open_series = {arrival.series_key: (job.id, instance.series_id)}
        return is_new

    def close(self, transfer: OpenTransfer, *, in_good_order: bool) -> None:
        """Record how a transfer ended, and have its jobs looked at again. Later calls do nothing."""
        transfer_id, transfer.transfer_id, transfer.open_series = transfer.transfer_id, None, {}
        if transfer_id is None:
            return
        state = TransferState.RELEASED if in_good_order else TransferState.BROKEN
        # After a lone image the next association is probably on its way.
        more_to_come = transfer.images.total() == 1
        with self.database.write() as session:
            touched = select(Job).where(Job.id.in_(transfer.job_ids)).order_by(Job.id).with_for_update()
            for job in session.scalars(touched):
                if transfer.objects == 1:
                    _offer_earlier_mask(session, job, transfer_id)
                if job.due_at and in_good_order and not more_to_come:
                    job.due_at = now()
                elif job.status is JobStatus.NEEDS_REVIEW and in_good_order:
                    jobs.inputs_changed(job, JobStatus.QUEUED, "gpu")
            # A fetch that saw its C-MOVE fail may have marked the transfer already.
            still_open = update(Transfer).filter_by(id=transfer_id, state=TransferState.OPEN)
            session.execute(still_open.values(state=state))

    def check_room(self) -> None:
        """Raises HepacsError if an image of a usual size would be refused now."""
        self._spool.reserve(2**20, only_check=True)

    def recover(self) -> None:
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
    day = job.study.date
    if transfer.backfill and not (day and day >= dt.date.today() - dt.timedelta(days=RECENT_DAYS)):
        job.review = {"withheld": True}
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


def _offer_earlier_mask(session: Session, job: Job, transfer_id: int) -> None:
    """A replaced correction that comes again by itself may be meant to undo the later one."""
    for mask in jobs.instances(session, job, Role.MASK)[:-1]:
        if mask.transfer_id == transfer_id:
            columns = {
                name: getattr(mask, name) for name in ("series_id", "sop_instance_uid", "path", "size")
            }
            session.delete(mask)
            session.flush()  # the newest row is the one that counts
            session.add(Instance(transfer_id=transfer_id, role=Role.OFFERED_MASK, **columns))
            _schedule(job, Role.OFFERED_MASK, 0)


def _schedule(job: Job, role: Role, delay: float) -> None:
    if role in (Role.MASK, Role.OFFERED_MASK) and job.chosen:
        jobs.inputs_changed(job, JobStatus.QUEUED, "cpu")
        return
    job.last_image_at, job.chosen = now(), None
    if job.review.get("images_complete"):
        job.review = job.review | {"images_complete": False}
    jobs.inputs_changed(job, JobStatus.RECEIVING, "gpu", delay)
