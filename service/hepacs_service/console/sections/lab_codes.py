"""The laboratory codes that arrive and are not understood."""

import datetime as dt

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from hepacs.store.accounts import UserRole
from hepacs.store.clinical.unread_codes import unread_codes
from hepacs_service.console.access import API, Admin
from hepacs_service.console.state import Link

router = APIRouter(tags=["Health"])
LINK = Link(105, "Service", "Lab codes", "/lab-codes", UserRole.ADMIN)


class LabCode(BaseModel):
    code: str
    name: str
    specimen: str
    source: str = Field(description="HL7, FHIR or table.")
    reason: str
    times: int
    last_seen_at: dt.datetime


@router.get(f"{API}/lab-codes")
def list_lab_codes(visit: Admin) -> list[LabCode]:
    """The kinds of result that have arrived and were not stored, known tests first."""
    with visit.database.read() as session:
        found = unread_codes(session, visit.settings.clinical)
        return [LabCode.model_validate(each, from_attributes=True) for each in found]


@router.get("/lab-codes", include_in_schema=False)
def lab_codes_page(visit: Admin) -> Response:
    return visit.page("lab-codes.html", codes=list_lab_codes(visit))
