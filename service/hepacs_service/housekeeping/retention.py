"""Clearing images whose period is over. Results, and masks that a person drew, are kept."""

import datetime as dt
import logging

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session

from hepacs.files import STAGES_FOLDER
from hepacs.settings import Settings
from hepacs.store import leftovers
from hepacs.store.base import now
from hepacs.store.database import Database
from hepacs.store.tables import DeliveryStatus, Instance, Job, JobStatus, Role, Series

log = logging.getLogger(__name__)

_ENDED = (JobStatus.DONE, JobStatus.SKIPPED, JobStatus.FAILED, JobStatus.CANCELLED)


def _is_clearable() -> ColumnElement[bool]:
    return Instance.path.is_not(None) & Instance.role.not_in((Role.MASK, Role.OFFERED_MASK))


def _may_be_due(settings: Settings) -> ColumnElement[bool]:
    shortest = min(settings.retention.other_series_days, settings.retention.chosen_series_days)
    is_idle = Job.status.in_(_ENDED) & Job.due_at.is_(None) & Job.lease.is_(None)
    return is_idle & (Job.last_image_at <= now() - dt.timedelta(days=shortest))


def clear_expired(settings: Settings, database: Database) -> None:
    with_files = select(Series.study_id).join(Instance).where(_is_clearable())
    with database.read() as session:
        job_ids = session.scalars(
            select(Job.id).where(_may_be_due(settings), Job.study_id.in_(with_files))
        ).all()
    for job_id in job_ids:
        with database.write() as session:
            # Asked again under the lock: an image or a person may have woken the job since.
            job = session.scalar(select(Job).where(Job.id == job_id, _may_be_due(settings)).with_for_update())
            cleared = _clear(session, job, settings) if job else 0
        if cleared:
            log.info("Job %d: %d objects were cleared at the end of their period.", job_id, cleared)


def _clear(session: Session, job: Job, settings: Settings) -> int:
    # A review may have taken weeks, and its result deserves the whole period.
    age = now() - max([job.last_image_at, *(result.created_at for result in job.results)])
    others_are_due = age >= dt.timedelta(days=settings.retention.other_series_days)
    chosen_is_due = age >= dt.timedelta(days=settings.retention.chosen_series_days)
    if any(each.status is DeliveryStatus.HELD for result in job.results for each in result.deliveries):
        return 0  # until sign-off
    series = select(Series.id).filter_by(study_id=job.study_id)
    if chosen_is_due or (others_are_due and job.status is JobStatus.SKIPPED):
        job.chosen = None  # so that a lab value no longer wakes it
        stages = settings.job_dir(job.id) / STAGES_FOLDER
        leftovers.condemn(session, [str(stages.relative_to(settings.data_dir))])
    elif others_are_due and job.status is JobStatus.DONE and job.chosen:
        series = series.where(Series.series_instance_uid != job.chosen["series_instance_uid"])
    else:
        return 0  # a failed or cancelled job may be retried, and then needs all its series
    due = _is_clearable() & Instance.series_id.in_(series)
    paths = session.scalars(select(Instance.path).where(due)).all()
    if paths:
        leftovers.condemn(session, paths)
        session.execute(update(Instance).where(due).values(path=None))
    return len(paths)
