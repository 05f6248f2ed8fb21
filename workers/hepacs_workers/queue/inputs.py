"""A job's inputs as they stood at its claim."""

import datetime as dt
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from hepacs.clinical.header import identity_of, with_header
from hepacs.clinical.record import ClinicalRecord
from hepacs.errors import InputError
from hepacs.result import Result, SeriesVerdict
from hepacs.settings import Settings
from hepacs.store import jobs, results
from hepacs.store.clinical import stored_record
from hepacs.store.database import Database
from hepacs.store.review import ChosenSeries, Review
from hepacs.store.tables import Instance, Job, Role, Study
from hepacs_workers.analysis import Request


@dataclass(frozen=True)
class Inputs:
    request: Request
    review: Review
    chosen: ChosenSeries | None
    """Set once a series was chosen and found complete."""
    conflict: str | None
    version: int
    training_case: str
    """The name under which a corrected mask is kept."""


def read_inputs(session: Session, job: Job, settings: Settings, database: Database) -> Inputs:
    review = Review.model_validate(job.review)
    chosen = ChosenSeries.model_validate(job.chosen) if job.chosen else None
    objects = jobs.instances(session, job, Role.IMAGE, Role.REFUSED, Role.OTHER)
    study = [each.path for each in objects if each.path]
    if chosen:
        objects = [each for each in objects if each.series.series_instance_uid == chosen.series_instance_uid]
    files = _paths(objects, settings)
    images = [each for each in objects if each.role is Role.IMAGE]
    _check_not_cleared(job, review, images)
    masks = _paths(jobs.instances(session, job, Role.MASK), settings)

    def clinical(header: Dataset, scan_date: dt.date | None) -> ClinicalRecord:
        with database.read() as reading:
            record = stored_record(reading, identity_of(header), scan_date, settings.clinical)
        return with_header(record, header)

    named = chosen or (review if review.series_instance_uid else _corrected_series(job, masks) or review)
    request = Request(
        files,
        clinical,
        series=named.series_instance_uid,
        part=named.part,
        arterial_only=bool(images) and all(image.transfer.arterial_only for image in images),
        mask=masks[-1] if masks else None,
        index_point=review.index_point,
        study_files=lambda: [settings.data_dir / path for path in study],
    )
    conflict = next((each.problem for each in jobs.instances(session, job, Role.CONFLICT)), None)
    return Inputs(request, review, chosen, conflict, results.next_version(job), _training_case(session, job))


def _corrected_series(job: Job, masks: list[Path]) -> SeriesVerdict | None:
    """A person's mask stays on its series, even if a better phase with the same grid comes later."""
    if not (masks and job.current):
        return None
    return next((each for each in Result.model_validate(job.current.document).series if each.chosen), None)


def _check_not_cleared(job: Job, review: Review, images: list[Instance]) -> None:
    """What is left of a study must not be taken for the study, and replace its report."""
    reported = (job.current.document["source"] or {}) if job.current else {}
    series = review.series_instance_uid or reported.get("series_instance_uid")
    needed = [each for each in images if each.series.series_instance_uid == series] or images
    present = {each.sop_instance_uid for each in needed if each.path}
    if needed and (not present or (series and any(each.sop_instance_uid not in present for each in needed))):
        raise InputError(
            "The images were cleared at the end of their retention period. "
            f"Send the study again, or run `hepacs fetch --job {job.id}`."
        )


def _training_case(session: Session, job: Job) -> str:
    """It names the patient by their first study, so that training keeps their scans in one split."""
    study = job.study
    same_patient = select(func.min(Study.id)).filter_by(patient_id=study.patient_id, issuer=study.issuer)
    return f"patient_{session.scalar(same_patient) if study.patient_id else study.id}--job_{job.id}"


def _paths(instances: list[Instance], settings: Settings) -> list[Path]:
    return [settings.data_dir / instance.path for instance in instances if instance.path]
