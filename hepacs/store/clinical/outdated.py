"""Taking back a report whose clinical data has changed after its images were cleared."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from hepacs.clinical.observation import Observation
from hepacs.domain.result import Result
from hepacs.store import retraction
from hepacs.store.base import batches
from hepacs.store.tables import Job, JobStatus, Study


def withdraw_outdated(session: Session, patient_ids: set[str], withdrawn: Collection[Observation]) -> None:
    """Of these patients' reports that cannot be made again, retract those that show a `withdrawn` value.

    A signed one is left to a person, and waits for review.
    """
    gone = {(each.variable, each.day, each.value, each.comparator) for each in withdrawn}
    for batch in batches(sorted(patient_ids)):
        cleared = Job.status == JobStatus.DONE, Job.chosen.is_(None), Study.patient_id.in_(batch)
        for job in session.scalars(select(Job).join(Study).where(*cleared).with_for_update(of=Job)).all():
            if job.current is None or job.current.retracted_at:
                continue
            inputs = Result.model_validate(job.current.document).inputs
            labels = [
                each.label for each in inputs if (each.name, each.date, each.value, each.comparator) in gone
            ]
            if not labels:
                continue
            if job.current.signed_at is None:
                retraction.withdraw(job)
                job.review = job.review | {"replaces_result": job.current.id}  # once the images are back
            job.status = JobStatus.NEEDS_REVIEW
            job.reason = (
                f"{'This report is outdated' if job.current.signed_at else 'The report was withdrawn'}: "
                f"it rests on values that were corrected or cancelled ({', '.join(labels)}), and its images "
                f"are cleared. Send the study again, or run `hepacs fetch --job {job.id}`."
            )
