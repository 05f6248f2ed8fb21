"""Who saw or changed what. It names jobs and never patients, so it can outlive their erasure."""

import datetime as dt
from collections.abc import Iterable

from sqlalchemy import ForeignKey, insert
from sqlalchemy.orm import Mapped, Session, mapped_column, relationship

from hepacs.store.base import Base, now


class AuditEvent(Base):
    __tablename__ = "audit_events"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[dt.datetime] = mapped_column(default=now, index=True)
    actor: Mapped[str] = mapped_column(index=True)
    address: Mapped[str]
    action: Mapped[str]
    detail: Mapped[str]

    jobs: Mapped[list["AuditedJob"]] = relationship(lazy="selectin", order_by="AuditedJob.job_id")


class AuditedJob(Base):
    """A list shows many patients in one event."""

    __tablename__ = "audited_jobs"

    event_id: Mapped[int] = mapped_column(ForeignKey("audit_events.id", ondelete="CASCADE"), primary_key=True)
    job_id: Mapped[int] = mapped_column(primary_key=True, index=True)


def record(
    session: Session,
    actor: str,
    action: str,
    job_ids: Iterable[int] = (),
    detail: str = "",
    address: str = "",
) -> None:
    """Call it in the transaction of the change, so that neither exists without the other."""
    session.add(event := AuditEvent(actor=actor, address=address, action=action, detail=detail))
    session.flush()
    if links := [{"event_id": event.id, "job_id": job_id} for job_id in set(job_ids)]:
        session.execute(insert(AuditedJob), links)
