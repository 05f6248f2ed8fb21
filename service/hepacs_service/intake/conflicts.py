"""Comparing a new object with earlier ones. Nothing is overwritten: a contradiction needs review."""

import logging
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from hepacs.imaging.dicom.instances import read_instances
from hepacs.store import identity, jobs, pending_deletions
from hepacs.store.identity import are_two_patients, columns_of, study_columns
from hepacs.store.tables import Instance, Job, JobStatus, Role, Series, TransferState
from hepacs_service.intake.arrival import Arrival
from hepacs_service.intake.pixels import has_pixels_of

log = logging.getLogger(__name__)

SETTLE_SECONDS = 2
"""The pause after an image before a worker looks, if nothing says sooner that a series is complete."""


def reconcile(session: Session, arrival: Arrival, new: Instance, job: Job, data_dir: Path) -> bool:
    """Make `new` a conflict if it contradicts its study or an object with its UID. Says if it adds anything.

    An image that comes again with a corrected name, accession number or date replaces its earlier copy.
    """
    study = job.study
    copies = session.scalars(select(Instance).filter_by(sop_instance_uid=new.sop_instance_uid)).all()
    own = [each for each in copies if each.series.study_id == study.id]
    is_rejected = any(each.role is Role.REJECTED for each in own)
    if new.role is Role.IMAGE and not is_rejected and not _has_images(session, job):
        # The study is its images' patient's, whoever a form that came first or rejected images named.
        if are_two_patients(arrival.study_columns, columns_of(study)):
            for other in jobs.instances(session, job, Role.OTHER, Role.MASK, Role.OFFERED_MASK):
                other.role = Role.DISMISSED
        identity.replace(job, arrival.study_columns)
    holders = {
        each.series.study: each
        for each in copies
        if each.role not in (Role.CONFLICT, Role.DISMISSED, Role.REJECTED)
        and are_two_patients(arrival.study_columns, columns_of(each.series.study))
    }
    if holders:
        new.role, new.problem = Role.CONFLICT, "An image came again with another patient's identity."
    elif are_two_patients(arrival.study_columns, columns_of(study)):
        new.role, new.problem = Role.CONFLICT, "The study holds images of more than one patient."
    elif is_rejected or not _differs_from_copies(session, arrival, new, own, job, data_dir):
        return False
    if new.role is Role.CONFLICT:
        if not _is_new_conflict(session, arrival, own, data_dir):
            return False
        if not arrival.instance.is_image:  # it is set aside, as it says nothing of the images
            log.warning("Job %d: an object that is no scan was set aside. %s", job.id, new.problem)
            new.role = Role.DISMISSED
            return True
        for known in holders.values():
            if known.series.study is not study:
                _record_conflict(session, known, new, copies)
    return True


def _has_images(session: Session, job: Job) -> bool:
    images = (
        select(Instance.id).join(Series).where(Series.study_id == job.study_id, Instance.role == Role.IMAGE)
    )
    return session.scalar(images.limit(1)) is not None


def _differs_from_copies(
    session: Session, arrival: Arrival, new: Instance, own: list[Instance], job: Job, data_dir: Path
) -> bool:
    """For an object of the study's own patient."""
    for known in own:
        if known.series_id != new.series_id or known.role is Role.CONFLICT:
            continue
        if known.role is Role.DISMISSED and known.problem:
            continue  # a damaged or conflicting copy, which says nothing of the right one
        if not (known.path and (data_dir / known.path).exists()):
            session.delete(known)  # cleared by retention, or lost, and now back
            if new.role is Role.IMAGE:
                identity.correct(job, arrival.study_columns)
        elif known.role is Role.REFUSED:
            known.role = Role.DISMISSED
        elif new.role is Role.REFUSED:
            return False
        elif has_pixels_of(arrival.instance, data_dir / known.path):
            earlier = read_instances([data_dir / known.path])[0] if new.role is Role.IMAGE else []
            changes = earlier and identity.corrections(
                study_columns(earlier[0].header), arrival.study_columns
            )
            if not changes:
                # A later abort undoes no orderly end.
                if known.role is not Role.IMAGE or known.transfer.state is not TransferState.RELEASED:
                    known.transfer_id = new.transfer_id
                return False
            identity.correct(job, changes)
            pending_deletions.delete_objects(session, [known])
        elif known.role is not Role.DISMISSED and new.role not in (Role.MASK, Role.OFFERED_MASK):
            new.role, new.problem = Role.CONFLICT, "An image came again with other pixels."
    return True


def _is_new_conflict(session: Session, arrival: Arrival, own: list[Instance], data_dir: Path) -> bool:
    """One conflicting copy of an object is enough, and one that a person has dismissed stays so."""
    for known in own:
        if known.role not in (Role.CONFLICT, Role.DISMISSED) or not known.path:
            continue
        earlier = read_instances([data_dir / known.path])[0]
        is_alike = earlier and study_columns(earlier[0].header) == arrival.study_columns
        if is_alike and has_pixels_of(arrival.instance, earlier[0].path):
            return False
        if known.role is Role.CONFLICT:
            pending_deletions.delete_objects(session, [known])
    return True


def _record_conflict(session: Session, known: Instance, new: Instance, copies: Sequence[Instance]) -> None:
    """The study that had the image first is in doubt as well."""
    if any(each.series_id == known.series_id and each.role is Role.CONFLICT for each in copies):
        return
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
