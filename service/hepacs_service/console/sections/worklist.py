"""The cases that wait for a reader."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from hepacs.store import search
from hepacs_service.console.access import API, Viewer
from hepacs_service.console.listing import JobPage, page_of
from hepacs_service.console.state import Link

router = APIRouter(tags=["Cases"])
LINK = Link(10, "Cases", "Worklist", "/")


class WorkFilter(search.Filter):
    limit: int = Field(default=20, ge=1, le=500)
    review_only: bool = Field(default=False, description="Leave out the reports that only lack a signature.")


@router.get(f"{API}/worklist")
def get_worklist(visit: Viewer, wanted: Annotated[WorkFilter, Query()]) -> JobPage:
    """The jobs that need review and those with an unsigned report, the newest first."""
    with visit.database.read() as session:
        waiting = search.waiting_for_reader(session, wanted, review_only=wanted.review_only)
        page = page_of(session, waiting, wanted)
    visit.audit_view("view worklist", (job.id for job in page.jobs))
    return page


@router.get("/", include_in_schema=False)
def worklist_page(visit: Viewer, wanted: Annotated[WorkFilter, Query()]) -> Response:
    return visit.page("worklist.html", page=get_worklist(visit, wanted), wanted=wanted)
