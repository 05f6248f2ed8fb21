"""Changes to a job that come from outside the worker: new inputs, and people's decisions."""

import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from hepacs.domain.edits import EDITED_SUFFIX
from hepacs.domain.errors import InputError
from hepacs.settings import Queue, Settings
from hepacs.store import outbox, pending_deletions
from hepacs.store.base import after, batches
from hepacs.store.review import BROKEN_OFF, Review
from hepacs.store.tables import Instance, Job, JobStatus, Role, Series, Study, Transfer, TransferState
from hepacs.system.durable import make_folder, write_durably

_MASK_SUFFIXES = (".nii.gz", ".nii", ".json", EDITED_SUFFIX)
_LARGEST_ID = 2**63 - 1


def get(session: Session, job_id: int, *, lock: bool = False) -> Job:
    job = session.get(Job, job_id, with_for_update=lock or None) if 0 < job_id <= _LARGEST_ID else None
    if job is None:
        raise InputError(f"There is no job {job_id}. `hepacs jobs list` shows those there are.")
    return job


def instances(session: Session, job: Job, *roles: Role) -> list[Instance]:
    """The objects of the job's study that have one of `roles`, in their order of arrival."""
    query = select(Instance).join(Series).where(Series.study_id == job.study_id, Instance.role.in_(roles))
    return list(session.scalars(query.order_by(Instance.id)))


def inputs_changed(job: Job, status: JobStatus, queue: Queue, delay: float = 0) -> None:
    """Have a locked job run again. Whatever a worker is computing from the old inputs will be dropped."""
    job.revision += 1
    job.attempts = 0
    if job.status is not JobStatus.CANCELLED:
        job.status, job.reason, job.queue, job.due_at = status, None, queue, after(delay)


def reissue_for_patients(session: Session, patient_ids: Iterable[str]) -> None:
    """Rerun prediction for these patients' scans. Only a result that then differs is issued."""
    for batch in batches(sorted(set(patient_ids) - {""})):
        query = select(Job).join(Study).where(Study.patient_id.in_(batch)).order_by(Job.id)
        for job in session.scalars(query.with_for_update(of=Job)):
            if job.due_at is not None:
                job.revision += 1
            elif job.status in (JobStatus.DONE, JobStatus.NEEDS_REVIEW) and job.chosen:
                # Messages of one lab order come moments apart, and should give one new version.
                inputs_changed(job, JobStatus.QUEUED, "cpu", delay=2)


def retry(
    session: Session,
    job_id: int,
    *,
    series: str | None = None,
    part: str | None = None,
    offered_mask: Literal["accept", "dismiss"] | None = None,
    keep_first: bool = False,
) -> Job:
    """A person runs the job again, and may settle what it was waiting for.

    Gives the job, locked and queued. Raises InputError for a job, series or mask that there is not.
    """
    job = get(session, job_id, lock=True)
    decisions: dict[str, object] = {}
    if series or BROKEN_OFF in (job.reason or ""):
        # Only a doubt that the person was shown is settled, and that was of the series analysed so far.
        decisions["images_complete"] = not series
    if part and not series:
        raise InputError("A part belongs to a series: name the series too.")
    if series:
        if series not in {each.series_instance_uid for each in job.study.series}:
            raise InputError(f"Job {job_id} has no such series. `hepacs jobs show {job_id}` lists them.")
        of_series = [
            each for each in instances(session, job, Role.IMAGE) if each.series.series_instance_uid == series
        ]
        if not all(each.path for each in of_series):
            raise InputError(
                "That series was cleared at the end of its retention period. "
                f"Send the study again, or run `hepacs fetch --job {job_id}`."
            )
        decisions |= {"series_instance_uid": series, "part": part}
        job.chosen = None
        # A SEG names its series, but a mask that came as a file would pass for any phase on that grid.
        for mask in instances(session, job, Role.MASK):
            if not mask.sop_instance_uid:
                mask.role = Role.DISMISSED
                pending_deletions.schedule_training_copy(session, job.id)
    if offered_mask:
        _settle_masks(session, job, offered_mask)
    if keep_first:
        for instance in instances(session, job, Role.CONFLICT):
            instance.role = Role.DISMISSED
    job.status = JobStatus.QUEUED  # even if it was cancelled
    reissue(job, **decisions)
    job.queue = "gpu"
    return job


def reissue(job: Job, **decisions: object) -> None:
    """A person has changed a locked job's inputs, and wants a new version even in place of a signed one."""
    decisions["replaces_result"] = job.current.id if job.current else None
    job.review = Review.model_validate(job.review | decisions).model_dump(mode="json")
    inputs_changed(job, JobStatus.QUEUED, "cpu")


def _settle_masks(session: Session, job: Job, decision: Literal["accept", "dismiss"]) -> None:
    offered = instances(session, job, Role.OFFERED_MASK)
    if decision == "dismiss" and not offered:
        offered = instances(session, job, Role.MASK)[-1:]
        pending_deletions.schedule_training_copy(session, job.id)
    if not offered:
        raise InputError(f"Job {job.id} has no segmentation to {decision}.")
    for instance in offered:
        instance.role = Role.DISMISSED
    if decision == "accept":
        offered[-1].role = Role.MASK


def add_mask(session: Session, job: Job, file: Path, settings: Settings) -> None:
    """Take a person's mask, or their diameters in JSON, as the correction that a `retry` uses."""
    suffix = next((each for each in _MASK_SUFFIXES if file.name.lower().endswith(each)), ".dcm")
    stored = settings.job_dir(job.id) / "masks" / f"{uuid.uuid4().hex}{suffix}"
    make_folder(stored.parent)
    write_durably(stored, file.read_bytes())
    # It came outside DICOM, so it is filed under a series with no UID.
    series = next((each for each in job.study.series if not each.series_instance_uid), None)
    session.add(
        Instance(
            series=series
            or Series(study=job.study, series_instance_uid="", modality="SEG", description="Corrected masks"),
            transfer=Transfer(sender="a person", arterial_only=False, state=TransferState.RELEASED),
            sop_instance_uid="",
            role=Role.MASK,
            path=str(stored.relative_to(settings.data_dir)),
            size=stored.stat().st_size,
        )
    )


def cancel(session: Session, job_id: int) -> Job:
    """Stop the job and its undelivered files. It stays stopped until a person retries it."""
    job = get(session, job_id, lock=True)
    undelivered = sum(outbox.cancel(result) for result in job.results)
    if job.status is JobStatus.DONE and not undelivered:
        raise InputError(f"Job {job_id} is done and has nothing left to send, so there is nothing to cancel.")
    stop(job, "Cancelled by a person.")
    return job


def stop(job: Job, reason: str) -> None:
    job.revision += 1
    job.status, job.reason, job.due_at = JobStatus.CANCELLED, reason, None
