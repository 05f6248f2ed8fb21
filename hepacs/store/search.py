"""Finding jobs, in about the same time however many there are."""

import datetime as dt
import re
from typing import Annotated, Any

from pydantic import BaseModel, Field, StringConstraints, model_validator
from sqlalchemy import ColumnElement, Select, and_, func, literal_column, or_, select, text, tuple_
from sqlalchemy.orm import Session, aliased, contains_eager

from hepacs.store.base import after
from hepacs.store.tables import UNSIGNED, Delivery, DeliveryStatus, Job, JobStatus, StoredResult, Study

Line = Annotated[str, StringConstraints(strip_whitespace=True, max_length=256, pattern=r"^[^\x00-\x1f]*$")]
Day = Annotated[dt.date, Field(ge=dt.date(1971, 1, 1), le=dt.date(2999, 12, 31))]
RowId = Annotated[int, Field(ge=1, lt=2**63)]

_RECENT_JOBS = 3000
_LAST_CHARACTER = "\U0010ffff"


class Filter(BaseModel):
    """As a form sends it: an empty field is no filter."""

    before: RowId | None = Field(default=None, description="The id at which the page before ended.")
    limit: int = Field(default=50, ge=1, le=500)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: Any) -> Any:
        return {name: value for name, value in given.items() if value != ""}


class JobFilter(Filter):
    q: Line = Field(
        default="",
        description="The start of a patient ID, name or accession number; or a study UID; or #12 for job 12.",
    )
    status: JobStatus | None = None
    patient: Line = Field(default="", description="A whole patient ID.")
    accession: Line = Field(default="", description="A whole accession number.")
    sender: Line = ""
    undelivered: bool = Field(default=False, description="Only jobs with a file that waits or was refused.")
    since: Day | None = Field(default=None, description="The first day of arrival, on the service's clock.")
    until: Day | None = Field(default=None, description="The last.")


def start_of(day: dt.date, days_later: int = 0) -> dt.datetime:
    return dt.datetime.combine(day + dt.timedelta(days_later), dt.time()).astimezone()


def find_jobs(session: Session, wanted: JobFilter) -> list[Job]:
    """One page, the newest first."""
    of_job, of_study = _of_job(wanted), _of_study(session, wanted)
    if wanted.before:
        # The job itself may have been erased since.
        last = select(Job.created_at).where(Job.id >= wanted.before).order_by(Job.id).limit(1)
        if moment := session.scalar(last):
            of_job += [Job.created_at <= moment, tuple_(Job.created_at, Job.id) < (moment, wanted.before)]
    newest_first = Job.created_at.desc(), Job.id.desc()
    ids = select(Job.id).where(*of_job).order_by(*newest_first)
    if not of_study:
        return _load(session, ids.limit(wanted.limit))
    # No planner can tell whether a text is common among recent jobs, where reading backwards soon fills a
    # page, or is not, where that reads them all. So try the first, within bounds, and then use the indexes.
    recent = ids.add_columns(Job.study_id, Job.created_at).limit(_RECENT_JOBS).subquery()
    matches = select(Study.id).where(Study.id == recent.c.study_id, *of_study).scalar_subquery()
    among_recent = select(recent.c.id).where(matches.is_not(None))
    page = among_recent.order_by(recent.c.created_at.desc(), recent.c.id.desc()).limit(wanted.limit)
    found = _load(session, page)
    if len(found) == wanted.limit or session.scalar(select(func.count()).select_from(recent)) != _RECENT_JOBS:
        return found
    if _is_postgresql(session):
        session.execute(text("SET LOCAL jit = off"))  # compiling would take longer than the query
    # As a join, this would be planned as a scan of all jobs.
    arrived = select(Job.created_at).where(Job.study_id == Study.id, *of_job).scalar_subquery()
    matching = select(Study.id, arrived.label("at")).where(*of_study).cte().prefix_with("MATERIALIZED")
    studies = select(matching.c.id).where(matching.c.at.is_not(None))
    studies = studies.order_by(matching.c.at.desc(), matching.c.id.desc()).limit(wanted.limit)
    return _load(session, select(Job.id).where(Job.study_id.in_(studies)))


def matching_jobs(session: Session, wanted: JobFilter) -> Select[Any]:
    """The ids of all that match, with no pages and in no order."""
    return select(Job.id).join(Study).where(*_of_job(wanted), *_of_study(session, wanted))


def waiting_for_reader(session: Session, wanted: Filter, *, review_only: bool = False) -> list[Job]:
    """The jobs that need review and those with an unsigned report, the newest first."""
    before = wanted.before or 2**63 - 1
    doubtful = select(Job.id).where(Job.status == JobStatus.NEEDS_REVIEW, Job.id < before).cte()
    doubtful = doubtful.prefix_with("MATERIALIZED")
    ids = set(session.scalars(select(doubtful.c.id).order_by(doubtful.c.id.desc()).limit(wanted.limit)))
    if not review_only:
        status = select(Job.status).where(Job.id == StoredResult.job_id).scalar_subquery()
        unsigned = select(StoredResult.job_id).where(
            text(UNSIGNED), StoredResult.job_id < before, status != JobStatus.CANCELLED
        )
        ids.update(session.scalars(unsigned.order_by(StoredResult.job_id.desc()).limit(wanted.limit)))
    page = select(Job.id).where(Job.id.in_(sorted(ids)[-wanted.limit :]))
    return sorted(_load(session, page), key=lambda job: -job.id)


def undelivered(*columns: Any, held: bool = False) -> Select[*tuple[Any, ...]]:
    """Of the deliveries still owed: not those refused and since sent again, replaced or retracted."""
    again = aliased(Delivery)
    same = again.result_id == Delivery.result_id, again.destination == Delivery.destination
    repeated = select(again.id).where(*same, again.file == Delivery.file, again.id > Delivery.id).exists()
    stands = Delivery.retracts | (StoredResult.is_current & StoredResult.retracted_at.is_(None))
    statuses = [DeliveryStatus.PENDING, DeliveryStatus.REFUSED, *[DeliveryStatus.HELD] * held]
    is_owed = (Delivery.status != DeliveryStatus.REFUSED) | (stands & ~repeated)
    return (
        select(*columns)
        .select_from(Delivery)
        .join(StoredResult)
        .where(Delivery.status.in_(statuses), is_owed)
    )


def is_stuck() -> ColumnElement[bool]:
    """Such a delivery has failed, or nothing has tried it for minutes."""
    return (
        (Delivery.attempts > 0)
        | (Delivery.status == DeliveryStatus.REFUSED)
        | (Delivery.due_at < after(-120))
    )


def _load(session: Session, ids: Select[Any]) -> list[Job]:
    query = select(Job).join(Study).options(contains_eager(Job.study))
    query = query.where(Job.id.in_(session.scalars(ids).all()))
    return sorted(session.scalars(query), key=lambda job: (job.created_at, job.id), reverse=True)


def _is_postgresql(session: Session) -> bool:
    return session.get_bind().dialect.name == "postgresql"


def _of_job(wanted: JobFilter) -> list[ColumnElement[bool]]:
    conditions = [Job.status == wanted.status] if wanted.status else []
    conditions += [Job.id.in_(undelivered(StoredResult.job_id))] if wanted.undelivered else []
    conditions += [Job.created_at >= start_of(wanted.since)] if wanted.since else []
    conditions += [Job.created_at < start_of(wanted.until, 1)] if wanted.until else []
    return conditions + ([Job.id == number] if (number := _job_number(wanted.q)) else [])


def _job_number(query: str) -> int | None:
    return int(query[1:]) if re.fullmatch(r"#[0-9]{1,18}", query) else None


def _of_study(session: Session, wanted: JobFilter) -> list[ColumnElement[bool]]:
    whole = {
        Study.patient_id: wanted.patient,
        Study.accession_number: wanted.accession,
        Study.sender: wanted.sender,
    }
    conditions = [column == value for column, value in whole.items() if value]
    if wanted.q and not _job_number(wanted.q):
        beginnings = [
            _begins(column, start, _is_postgresql(session))
            for column in (Study.patient_id, Study.accession_number, Study.patient_name)
            for start in _spellings(wanted.q)
        ]
        conditions.append(or_(Study.study_instance_uid == wanted.q, *beginnings))
    return conditions


def _spellings(query: str) -> set[str]:
    """A name may be typed with a comma, and SQLite lowers no letter outside ASCII."""
    forms = {query.replace("^", " "), " ".join(re.split(r"[\s,^]+", query)).strip() or query}
    if query.isascii():
        return forms
    return {spelling for form in forms for spelling in (form, form.lower(), form.upper(), form.title())}


def _begins(column: Any, start: str, postgresql: bool) -> ColumnElement[bool]:
    """Written exactly as the search_studies indexes are."""
    key: ColumnElement[str] = func.lower(func.replace(column, literal_column("'^'"), literal_column("' '")))
    key = key.collate("C") if postgresql else key
    return and_(key >= func.lower(start), key < func.lower(start + _LAST_CHARACTER))
