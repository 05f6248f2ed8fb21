"""A job as plain data, the way people and scripts are shown it."""

from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from hepacs.store.tables import Instance, Job, Series, StoredResult


def _fields(row: object, *names: str) -> dict[str, Any]:
    return {name: getattr(row, name) for name in names}


def summary(job: Job) -> dict[str, Any]:
    return (
        _fields(job, "id", "status", "reason", "created_at", "updated_at")
        | _fields(job.study, "patient_id", "accession_number", "study_instance_uid", "sender")
        | {"study_date": job.study.date}
    )


def details(session: Session, job: Job) -> dict[str, Any]:
    counts = select(Instance.series_id, func.count()).join(Series).where(Series.study_id == job.study_id)
    objects = dict(session.execute(counts.group_by(Instance.series_id)).all())
    return summary(job) | {
        "revision": job.revision,
        "attempts": job.attempts,
        "series": [
            _fields(series, "series_instance_uid", "modality", "description")
            | {"objects": objects.get(series.id, 0)}
            for series in job.study.series
        ],
        "stages": [
            _fields(stage, "name", "revision", "started_at", "seconds", "error") for stage in job.stages
        ],
        "versions": [_version(result) for result in job.results],
        "result": job.current.document if job.current else None,
    }


def _version(result: StoredResult) -> dict[str, Any]:
    names = (
        "id",
        "version",
        "status",
        "is_current",
        "folder",
        "created_at",
        "signed_by",
        "signed_at",
        "retracted_at",
    )
    deliveries = [
        _fields(delivery, "destination", "file", "status", "attempts", "sent_at", "commitment", "error")
        for delivery in result.deliveries
    ]
    return _fields(result, *names) | {"deliveries": deliveries}
