"""The audit log."""

import datetime as dt
from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, select

from hepacs.store.accounts import UserRole
from hepacs.store.audit import AuditedJob, AuditEvent
from hepacs.store.search import Day, Filter, JobFilter, Line, RowId, matching_jobs, start_of
from hepacs_service.console.access import API, Admin
from hepacs_service.console.state import Link

router = APIRouter(tags=["Audit"])
LINK = Link(130, "Service", "Audit log", "/audit", UserRole.ADMIN)


class AuditFilter(Filter):
    user: Line = ""
    patient: Line = Field(default="", description="A whole patient ID.")
    job: RowId | None = None
    since: Day | None = None
    until: Day | None = None


class Event(BaseModel):
    id: int
    at: dt.datetime
    actor: str
    address: str
    action: str
    detail: str
    jobs: list[int] = Field(description="Those whose patient data was shown or changed.")


class EventPage(BaseModel):
    events: list[Event]
    before: int | None = Field(description="Pass it on for the next page. Null on the last.")


@router.get(f"{API}/audit")
def list_events(visit: Admin, wanted: Annotated[AuditFilter, Query()]) -> EventPage:
    """Who saw or changed what, the newest first."""
    query = select(AuditEvent).order_by(AuditEvent.id.desc()).limit(wanted.limit)
    if wanted.before:
        query = query.where(AuditEvent.id < wanted.before)
    if wanted.user:
        query = query.where(AuditEvent.actor == wanted.user.lower())
    if wanted.since:
        query = query.where(AuditEvent.at >= start_of(wanted.since))
    if wanted.until:
        query = query.where(AuditEvent.at < start_of(wanted.until, 1))
    if wanted.job:
        query = query.where(_names_any([wanted.job]))
    job_ids: Sequence[int] = []
    with visit.database.read() as session:
        if wanted.patient:
            job_ids = session.scalars(matching_jobs(session, JobFilter(patient=wanted.patient))).all()
            query = query.where(_names_any(job_ids))
        events = [
            Event(
                **{name: getattr(each, name) for name in Event.model_fields if name != "jobs"},
                jobs=[link.job_id for link in each.jobs],
            )
            for each in session.scalars(query)
        ]
    visit.audit_view("view audit log", job_ids)
    return EventPage(events=events, before=events[-1].id if len(events) == wanted.limit else None)


def _names_any(job_ids: Sequence[int]) -> ColumnElement[bool]:
    return AuditEvent.id.in_(select(AuditedJob.event_id).where(AuditedJob.job_id.in_(job_ids)))


@router.get("/audit", include_in_schema=False)
def audit_page(visit: Admin, wanted: Annotated[AuditFilter, Query()]) -> Response:
    return visit.page("audit.html", page=list_events(visit, wanted), wanted=wanted)
