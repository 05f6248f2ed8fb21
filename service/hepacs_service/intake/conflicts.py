"""Comparing a new object with earlier ones. Nothing is overwritten: a contradiction needs review."""

from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from hepacs.store import jobs
from hepacs.store.tables import Instance, JobStatus, Role, Study
from hepacs_service.intake.arrival import Arrival
from hepacs_service.intake.pixels import has_pixels_of

SETTLE_SECONDS = 2
"""The pause after an image before a worker looks, if nothing says sooner that a series is complete."""


def reconcile(session: Session, arrival: Arrival, new: Instance, study: Study, data_dir: Path) -> bool:
    """Mark `new` if it contradicts its study or an object with its UID. Says whether it adds anything."""
    if arrival.is_of_another_patient(study):
        new.role, new.problem = Role.CONFLICT, "The study holds images of more than one patient."
    query = select(Instance).filter_by(sop_instance_uid=new.sop_instance_uid)
    for known in session.scalars(query.where(Instance.role != Role.CONFLICT)).all():
        if arrival.is_of_another_patient(known.series.study):
            new.role, new.problem = Role.CONFLICT, "An image came again with another patient's identity."
            if known.series.study is not study:
                _record_conflict(session, known, new)
        elif known.series_id != new.series_id or new.role is Role.CONFLICT:
            continue
        elif not (known.path and (data_dir / known.path).exists()):
            session.delete(known)  # cleared by retention, or lost, and now back
        elif known.role is Role.REFUSED:
            known.role = Role.DISMISSED
        elif new.role is Role.REFUSED:
            return False
        elif has_pixels_of(arrival.instance, data_dir / known.path):
            known.transfer_id = new.transfer_id
            return False
        elif known.role is not Role.DISMISSED:
            new.role, new.problem = Role.CONFLICT, "An image came again with other pixels."
    return True


def _record_conflict(session: Session, known: Instance, new: Instance) -> None:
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
