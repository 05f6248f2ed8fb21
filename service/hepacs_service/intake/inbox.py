"""The one way in for DICOM objects. When `admit` returns, the object survives a power cut."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from hepacs.durable import make_folder, sync
from hepacs.errors import InputError
from hepacs.settings import Peer, Settings
from hepacs.store import jobs
from hepacs.store.base import after, now
from hepacs.store.database import Database
from hepacs.store.tables import Instance, Job, JobStatus, Role, Series, Study, Transfer, TransferState
from hepacs_service.intake import moves
from hepacs_service.intake.arrival import Arrival
from hepacs_service.intake.following import OpenSeries
from hepacs_service.intake.space import Space

log = logging.getLogger(__name__)

SETTLE_SECONDS = 2
"""The lull after which a worker takes a first look, if nothing says sooner that a series is there."""


@dataclass
class Consignment:
    """The objects that one association, or one fetch, brings."""

    peer: Peer
    backfill: bool = False
    transfer_id: int | None = None
    job_ids: set[int] = field(default_factory=set)
    images: Counter[str] = field(default_factory=Counter)
    """Frames so far, by series."""
    open_series: OpenSeries | None = None


class Inbox:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self.database = settings, database
        self._space = Space(settings, database)
        self.incoming_dir = settings.data_dir / "incoming"
        """For files on their way in. It is on the spool's file system, so they are moved and not copied."""

    def admit(self, file: Path, consignment: Consignment) -> None:
        """Move a file into the spool and record it. Raises InputError if it is damaged."""
        arrival = Arrival.read(file)
        if arrival.is_ours():
            return
        self._space.take(file.stat().st_size)
        consignment.backfill |= moves.is_announced(self.incoming_dir, arrival.uid("Study"))
        # Nothing that the sender chose is part of the path.
        kept = self._settings.spool_dir / f"{now():%Y-%m-%d-%H}" / file.name
        make_folder(kept.parent)
        kept.hardlink_to(file)
        sync(kept)
        sync(kept.parent)
        consignment.images[arrival.uid("Series")] += arrival.instance.frame_count
        try:
            is_needed = self._record(arrival, kept, consignment)
        except IntegrityError:  # another association has just created the same study
            is_needed = self._record(arrival, kept, consignment)
        if not is_needed:
            kept.unlink()
        if arrival.damage:
            raise InputError(arrival.damage)

    def _record(self, arrival: Arrival, kept: Path, consignment: Consignment) -> bool:
        """Says whether the file is needed, which an identical resend is not."""
        peer, path, size = (
            consignment.peer,
            str(kept.relative_to(self._settings.data_dir)),
            kept.stat().st_size,
        )
        role = arrival.role(trusted_for_corrections=peer.trusted_for_corrections)
        with self.database.write() as session:
            last = consignment.open_series
            continues = last and role is Role.IMAGE and last.kinship == arrival.kinship
            if (
                last
                and continues
                and last.add(session, arrival.uid("SOP"), path, size, after(_lull(arrival, consignment)))
            ):
                return True
            job = _locked_job(session, arrival, consignment)
            # A live send lifts a fetched job, and a fetch never puts back a live one that is under way.
            job.backfill = consignment.backfill and (job.backfill or job.due_at is None)
            transfer_id = consignment.transfer_id or _open_transfer(session, consignment)
            instance = Instance(
                series_id=_series_id(session, arrival, job.study),
                transfer_id=transfer_id,
                sop_instance_uid=arrival.uid("SOP"),
                role=role,
                problem=arrival.damage,
                path=path,
                size=size,
            )
            is_new = self._reconcile(session, arrival, instance, job)
            if is_new:
                session.add(instance)
                if instance.role is not Role.OTHER or not job.revision:
                    _schedule(job, instance.role, arrival, consignment)
        consignment.transfer_id = transfer_id
        consignment.job_ids.add(job.id)
        is_ordinary = is_new and instance.role is Role.IMAGE
        consignment.open_series = (
            OpenSeries(arrival.kinship, job.id, instance.series_id, transfer_id) if is_ordinary else None
        )
        return is_new

    def _reconcile(self, session: Session, arrival: Arrival, new: Instance, job: Job) -> bool:
        """Hold `new` against what came under its UID before. Says whether it adds anything."""
        if arrival.is_of_another_patient(job.study):
            new.role, new.problem = Role.CONFLICT, "The study holds images of more than one patient."
        query = select(Instance).filter_by(sop_instance_uid=new.sop_instance_uid)
        for known in session.scalars(query.where(Instance.role != Role.CONFLICT)).all():
            study = known.series.study
            if arrival.is_of_another_patient(study):
                new.role, new.problem = Role.CONFLICT, "An image came again with another patient's identity."
                if study is not job.study:
                    _flag(session, known, new)
            elif known.series_id != new.series_id or new.role is Role.CONFLICT:
                continue
            elif not known.path:
                session.delete(known)  # cleared by retention, and now back
            elif known.role is Role.REFUSED:
                known.role = Role.DISMISSED
            elif new.role is Role.REFUSED:
                return False
            elif arrival.has_pixels_of(self._settings.data_dir / known.path):
                known.transfer_id = new.transfer_id
                return False
            elif known.role is not Role.DISMISSED:
                new.role, new.problem = Role.CONFLICT, "An image came again with other pixels."
        return True

    def close(self, consignment: Consignment, *, in_good_order: bool) -> None:
        """Record how a transfer ended, and have its jobs looked at in that light."""
        if consignment.transfer_id is None:
            return
        state = TransferState.RELEASED if in_good_order else TransferState.BROKEN
        # After a lone image the next association is probably on its way.
        more_to_come = consignment.images.total() == 1
        with self.database.write() as session:
            touched = select(Job).where(Job.id.in_(consignment.job_ids)).order_by(Job.id).with_for_update()
            for job in session.scalars(touched):
                if job.due_at and in_good_order and not more_to_come:
                    job.due_at = now()
                elif job.status is JobStatus.NEEDS_REVIEW and in_good_order:
                    jobs.inputs_changed(job, JobStatus.QUEUED, "gpu")
            # A fetch that saw its C-MOVE fail may have marked the transfer already.
            still_open = update(Transfer).filter_by(id=consignment.transfer_id, state=TransferState.OPEN)
            session.execute(still_open.values(state=state))

    def break_off_open_transfers(self) -> None:
        """Those that a listener left open when it died."""
        with self.database.write() as session:
            session.execute(
                update(Transfer).filter_by(state=TransferState.OPEN).values(state=TransferState.BROKEN)
            )


def _locked_job(session: Session, arrival: Arrival, consignment: Consignment) -> Job:
    query = select(Job, Study).join(Study).where(Study.study_instance_uid == arrival.uid("Study"))
    if found := session.execute(query.with_for_update(of=Job)).first():
        found[0].study = found[1]
        return found[0]
    sender = consignment.peer.ae_title
    job = Job(study=arrival.study(sender), status=JobStatus.RECEIVING, backfill=consignment.backfill)
    session.add(job)
    session.flush()
    log.info("Job %d: receiving from %s.", job.id, sender)
    return job


def _open_transfer(session: Session, consignment: Consignment) -> int:
    peer = consignment.peer
    # A fetch brings the whole study, whatever the peer's routing would have chosen.
    transfer = Transfer(sender=peer.ae_title, arterial_only=peer.arterial_only and not consignment.backfill)
    session.add(transfer)
    session.flush()
    return transfer.id


def _series_id(session: Session, arrival: Arrival, study: Study) -> int:
    query = select(Series.id).filter_by(study_id=study.id, series_instance_uid=arrival.uid("Series"))
    if known := session.scalar(query):
        return known
    session.add(series := arrival.series(study))
    session.flush()
    return series.id


def _schedule(job: Job, role: Role, arrival: Arrival, consignment: Consignment) -> None:
    if role in (Role.MASK, Role.OFFERED_MASK) and job.chosen:
        jobs.inputs_changed(job, JobStatus.QUEUED, "cpu")
        return
    job.last_image_at, job.chosen = now(), None
    if job.review.get("images_complete"):
        job.review = job.review | {"images_complete": False}
    jobs.inputs_changed(job, JobStatus.RECEIVING, "gpu", _lull(arrival, consignment))


def _lull(arrival: Arrival, consignment: Consignment) -> float:
    """Only a hint of when to look; the worker weighs the evidence."""
    return 0 if consignment.images[arrival.uid("Series")] == arrival.announced_images else SETTLE_SECONDS


def _flag(session: Session, known: Instance, new: Instance) -> None:
    """The study that had the image first is in doubt as well."""
    job = jobs.get(session, known.series.study.job.id, lock=True)
    session.add(
        Instance(
            series_id=known.series_id,
            transfer_id=new.transfer_id,
            sop_instance_uid=new.sop_instance_uid,
            role=Role.CONFLICT,
            problem=new.problem,
            size=0,
        )
    )
    jobs.inputs_changed(job, JobStatus.QUEUED, "cpu", SETTLE_SECONDS)
