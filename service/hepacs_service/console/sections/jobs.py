"""Jobs: finding them, following one, and running, stopping or sending it again."""

import io
from collections.abc import Iterator
from itertools import count
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field
from sqlalchemy import column, select, table

from hepacs.store import jobs, search, views
from hepacs.store.database import Database
from hepacs.store.search import JobFilter, Line
from hepacs.store.tables import Job, JobStatus, Role
from hepacs.tables import write_csv
from hepacs_service.console.access import API, Admin, Clinician, Viewer, job_or_404
from hepacs_service.console.entries import Strict
from hepacs_service.console.listing import JobPage, listed, page_of
from hepacs_service.console.sections.cases import viewer_url
from hepacs_service.console.state import Link
from hepacs_service.delivery import actions

router = APIRouter(tags=["Jobs"])
LINK = Link(20, "Cases", "Jobs", "/jobs")
Wanted = Annotated[JobFilter, Query()]

_EXPORTED_AT_ONCE = 2000
_OF_JOBS = "job_id status reason sender patient_id issuer patient_name accession_number study_instance_uid"
_OF_RESULTS = (
    "version signed_by signed_at retracted_at modality scanner mask_source mask_evidence liver_volume_ml "
    "tumour_free_volume_ml hcc_recorded recommendation recommendation_evidence"
)


class Retry(Strict):
    series: Line | None = Field(default=None, description="The UID of the arterial series.")
    part: Line | None = Field(
        default=None, description="The phase within it, as the result's `series` has it."
    )
    offered_mask: Literal["accept", "dismiss"] | None = None
    keep_first: bool = Field(default=False, description="Dismiss the images that conflict with earlier ones.")


@router.get(f"{API}/jobs")
def list_jobs(visit: Viewer, wanted: Wanted) -> JobPage:
    """Jobs, the newest first."""
    with visit.database.read() as session:
        page = page_of(session, search.find_jobs(session, wanted), wanted)
    visit.audit_view("list jobs", (job.id for job in page.jobs))
    return page


@router.get("/jobs", include_in_schema=False)
def jobs_page(visit: Viewer, wanted: Wanted) -> Response:
    return visit.page("jobs.html", page=list_jobs(visit, wanted), wanted=wanted, statuses=list(JobStatus))


@router.get(f"{API}/jobs.csv", response_class=StreamingResponse)
def export_jobs(visit: Admin, wanted: Wanted) -> Response:
    """Every job that matches, with its current result and with no pages. No cell is a formula."""
    filters = wanted.model_dump(mode="json", exclude_defaults=True, exclude={"before", "limit"})
    # Where a patient was asked for, the log names the jobs instead.
    personal = filters.keys() & {"q", "patient", "accession"}
    said = [name if name in personal else f"{name} {value}" for name, value in filters.items()]
    with visit.database.write() as session:
        matching = search.matching_jobs(session, wanted).limit(_EXPORTED_AT_ONCE)
        job_ids = session.scalars(matching).all() if personal else ()
        visit.audit(session, "export jobs", job_ids, f"by {', '.join(said)}" if said else "all")
    headers = {"Content-Disposition": 'attachment; filename="hepacs-jobs.csv"'}
    return StreamingResponse(_csv(visit.database, wanted), media_type="text/csv", headers=headers)


def _csv(database: Database, wanted: JobFilter) -> Iterator[str]:
    own = table("v1_jobs", *map(column, [*_OF_JOBS.split(), "study_date", "received_at"]))
    results = table("v1_results", *map(column, ["job_id", "is_current", *_OF_RESULTS.split()]))
    query = select(own, *(results.c[name] for name in _OF_RESULTS.split())).order_by(own.c.job_id)
    query = query.outerjoin(results, (results.c.job_id == own.c.job_id) & results.c.is_current)
    last = 0
    for batch in count():
        with database.read() as session:
            matching = search.matching_jobs(session, wanted).where(Job.id > last).order_by(Job.id)
            ids = session.scalars(matching.limit(_EXPORTED_AT_ONCE)).all()
            rows = session.execute(query.where(own.c.job_id.in_(ids)))
            write_csv(text := io.StringIO(newline=""), list(rows.keys()), rows)
        # Without a byte order mark, Excel garbles names.
        yield text.getvalue().partition("\n")[2] if batch else "\ufeff" + text.getvalue()
        if len(ids) < _EXPORTED_AT_ONCE:
            return
        last = ids[-1]


@router.get(f"{API}/jobs/{{job_id}}")
def get_job(visit: Viewer, job_id: int) -> dict[str, Any]:
    """What `hepacs jobs show --json` prints, with the line of the list in `listed`."""
    with visit.database.read() as session:
        job = job_or_404(session, job_id)
        unsettled = {
            each.role for each in jobs.instances(session, job, Role.OFFERED_MASK, Role.CONFLICT, Role.MASK)
        }
        details = views.details(session, job) | {
            "listed": listed(session, [job])[0],
            "has": sorted(unsettled),
            "viewer_url": viewer_url(job.study, visit.settings),
        }
    visit.audit_view("view job", [job_id])
    return details


@router.get("/jobs/{job_id}", include_in_schema=False)
def job_page(visit: Viewer, job_id: int) -> Response:
    return visit.page("job.html", job=get_job(visit, job_id))


@router.post(f"{API}/jobs/{{job_id}}/retry", status_code=202)
def retry_job(visit: Clinician, job_id: int, retry: Retry | None = None) -> dict[str, str]:
    """Run a job again, even in place of a signed or retracted report. The fields settle a review."""
    decisions = (retry or Retry()).model_dump(exclude_defaults=True)
    with visit.database.write() as session:
        jobs.retry(session, job_or_404(session, job_id).id, **decisions)
        said = [f"{name} {value}" if name == "offered_mask" else name for name, value in decisions.items()]
        visit.audit(session, "retry", [job_id], ", ".join(said))
    return {"detail": f"Job {job_id} is queued."}


@router.post(f"{API}/jobs/{{job_id}}/cancel")
def cancel_job(visit: Admin, job_id: int) -> dict[str, str]:
    """Stop a job, and whatever it has not yet delivered."""
    with visit.database.write() as session:
        jobs.cancel(session, job_or_404(session, job_id).id)
        visit.audit(session, "cancel", [job_id])
    return {"detail": f"Job {job_id} is cancelled."}


@router.post(f"{API}/jobs/{{job_id}}/resend", status_code=202)
def resend_job(visit: Admin, job_id: int) -> dict[str, str]:
    """Send the current result again, under the same UIDs."""
    with visit.database.write() as session:
        files = actions.resend(session, job_or_404(session, job_id).id, visit.settings)
        visit.audit(session, "resend", [job_id])
    return {"detail": f"{files} file{'s' * (files != 1)} will be sent."}
