"""The tables that follow a scan from its arrival to the delivery of its result."""

import datetime as dt
from enum import IntEnum, StrEnum
from typing import Any

from sqlalchemy import ForeignKey, Index, UniqueConstraint, false, text
from sqlalchemy.orm import Mapped, mapped_column, relationship

from hepacs.store.base import Base, now

UPLOADED = "uploaded in console"
"""The sender of a scan that came from no peer, and whose results go to none. Too long for an AE title."""
UNSIGNED = "is_current AND signed_at IS NULL AND retracted_at IS NULL AND results.status = 'done'"
"""The results that wait for a reader. A query has to use these very words to get their index."""
_IS_OPEN = "due_at IS NOT NULL"


class JobStatus(StrEnum):
    RECEIVING = "receiving"
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"  # analysed, but more images may still come
    DONE = "done"
    NEEDS_REVIEW = "needs_review"
    SKIPPED = "skipped"
    FAILED = "failed"
    PARKED = "parked"  # it kept killing its worker
    CANCELLED = "cancelled"


class Role(StrEnum):
    """What a received object is to its job."""

    IMAGE = "image"
    OTHER = "other"  # neither a CT or MR image nor a segmentation
    MASK = "mask"  # a person's correction
    OFFERED_MASK = "offered_mask"  # a segmentation that waits for review
    CONFLICT = "conflict"  # contradicts what came before
    REFUSED = "refused"  # damaged, and the sender was told so
    DISMISSED = "dismissed"
    REJECTED = "rejected"  # by a note from PACS; it has no file, and is dropped if it comes again


class TransferState(StrEnum):
    OPEN = "open"
    RELEASED = "released"
    BROKEN = "broken"


class DeliveryStatus(StrEnum):
    HELD = "held"  # until sign-off
    PENDING = "pending"
    SENT = "sent"
    REFUSED = "refused"
    CANCELLED = "cancelled"


class Lane(IntEnum):
    """What is due in one goes before all that is due in the next."""

    RETRACTION = 0
    LIVE = 1
    BACKFILL = 2


class Commitment(StrEnum):
    """How far a peer has promised to keep a file that it was sent."""

    WANTED = "wanted"
    REQUESTED = "requested"
    COMMITTED = "committed"
    FAILED = "failed"


OPEN_COMMITMENTS = (Commitment.WANTED, Commitment.REQUESTED)


def _owner(column: str) -> Any:
    return mapped_column(ForeignKey(column, ondelete="CASCADE"), index=True)


class Study(Base):
    __tablename__ = "studies"
    # Folders are named by id, so the id of an erased study must never come again.
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    study_instance_uid: Mapped[str] = mapped_column(unique=True)
    patient_id: Mapped[str] = mapped_column(index=True)
    issuer: Mapped[str] = mapped_column(default="")
    patient_name: Mapped[str] = mapped_column(default="")
    birth_date: Mapped[str] = mapped_column(default="")
    sex: Mapped[str] = mapped_column(default="")
    accession_number: Mapped[str] = mapped_column(default="", index=True)
    date: Mapped[dt.date | None]
    sender: Mapped[str] = mapped_column(index=True)

    job: Mapped["Job"] = relationship(back_populates="study", passive_deletes="all")
    series: Mapped[list["Series"]] = relationship(
        back_populates="study", order_by="Series.id", passive_deletes="all"
    )


class Series(Base):
    __tablename__ = "series"
    __table_args__ = (UniqueConstraint("study_id", "series_instance_uid"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id", ondelete="CASCADE"))
    series_instance_uid: Mapped[str]
    modality: Mapped[str]
    description: Mapped[str]

    study: Mapped[Study] = relationship(back_populates="series")


class Transfer(Base):
    """One association, or one fetch, that brought images. How it ended is evidence of completeness."""

    __tablename__ = "transfers"

    id: Mapped[int] = mapped_column(primary_key=True)
    sender: Mapped[str]
    arterial_only: Mapped[bool]
    state: Mapped[TransferState] = mapped_column(default=TransferState.OPEN, index=True)
    opened_at: Mapped[dt.datetime] = mapped_column(default=now)


class Instance(Base):
    __tablename__ = "instances"

    id: Mapped[int] = mapped_column(primary_key=True)
    series_id: Mapped[int] = _owner("series.id")
    transfer_id: Mapped[int] = mapped_column(ForeignKey("transfers.id"), index=True)
    sop_instance_uid: Mapped[str] = mapped_column(index=True)
    role: Mapped[Role]
    problem: Mapped[str | None]
    path: Mapped[str | None] = mapped_column(unique=True)  # under data_dir; None once cleared
    size: Mapped[int]
    received_at: Mapped[dt.datetime] = mapped_column(default=now)

    series: Mapped[Series] = relationship()
    transfer: Mapped[Transfer] = relationship()


class Job(Base):
    __tablename__ = "jobs"
    __table_args__ = (
        Index(None, "status", "created_at"),
        # The order in which workers claim them.
        Index(None, "backfill", "due_at", sqlite_where=text(_IS_OPEN), postgresql_where=text(_IS_OPEN)),
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id", ondelete="CASCADE"), unique=True)
    status: Mapped[JobStatus] = mapped_column(index=True)
    reason: Mapped[str | None]
    revision: Mapped[int] = mapped_column(default=0)  # counts every change of the inputs
    backfill: Mapped[bool] = mapped_column(default=False)
    queue: Mapped[str] = mapped_column(default="gpu")
    due_at: Mapped[dt.datetime | None] = mapped_column(index=True)  # None: nothing to do
    attempts: Mapped[int] = mapped_column(default=0)
    lease: Mapped[str | None]
    lease_ends_at: Mapped[dt.datetime | None] = mapped_column(index=True)
    chosen: Mapped[dict[str, Any] | None]  # a ChosenSeries; forgotten when more images come
    review: Mapped[dict[str, Any]] = mapped_column(default=dict)  # a Review
    created_at: Mapped[dt.datetime] = mapped_column(default=now, index=True)
    last_image_at: Mapped[dt.datetime] = mapped_column(default=now)
    updated_at: Mapped[dt.datetime] = mapped_column(default=now, onupdate=now)

    study: Mapped[Study] = relationship(back_populates="job")
    stages: Mapped[list["Stage"]] = relationship(order_by="Stage.id", passive_deletes="all")
    results: Mapped[list["StoredResult"]] = relationship(
        back_populates="job", order_by="StoredResult.id", passive_deletes="all"
    )

    @property
    def current(self) -> "StoredResult | None":
        return next((result for result in self.results if result.is_current), None)

    @property
    def report(self) -> "StoredResult | None":
        """The current result, if it is a report that has not been retracted."""
        current = self.current
        return current if current and current.status == "done" and not current.retracted_at else None


class Stage(Base):
    __tablename__ = "stages"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = _owner("jobs.id")
    revision: Mapped[int]
    name: Mapped[str]
    started_at: Mapped[dt.datetime]
    seconds: Mapped[float]
    error: Mapped[str | None]


class StoredResult(Base):
    __tablename__ = "results"
    __table_args__ = (
        Index(
            "uq_results_current",
            "job_id",
            unique=True,
            sqlite_where=text("is_current"),
            postgresql_where=text("is_current"),
        ),
        Index("ix_results_unsigned", "job_id", sqlite_where=text(UNSIGNED), postgresql_where=text(UNSIGNED)),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = _owner("jobs.id")
    version: Mapped[int]
    status: Mapped[str]
    is_current: Mapped[bool]
    fingerprint: Mapped[str]  # equal for results that say the same
    folder: Mapped[str]  # under data_dir
    document: Mapped[dict[str, Any]] = mapped_column(deferred=True)  # a hepacs.domain.result.Result
    created_at: Mapped[dt.datetime] = mapped_column(default=now)
    signed_by: Mapped[str | None]
    signed_at: Mapped[dt.datetime | None]
    retracted_at: Mapped[dt.datetime | None]

    job: Mapped[Job] = relationship(back_populates="results")
    deliveries: Mapped[list["Delivery"]] = relationship(
        back_populates="result", order_by="Delivery.id", passive_deletes="all"
    )


class Delivery(Base):
    """The outbox: one file of a result, for one destination."""

    __tablename__ = "deliveries"
    # The order in which a sender takes them.
    __table_args__ = (Index(None, "status", "destination", "lane", "due_at", "id"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    result_id: Mapped[int] = _owner("results.id")
    destination: Mapped[str]
    file: Mapped[str]  # in the result's folder
    status: Mapped[DeliveryStatus]
    attempts: Mapped[int] = mapped_column(default=0)
    lane: Mapped[int] = mapped_column(default=Lane.LIVE, server_default="1")
    due_at: Mapped[dt.datetime] = mapped_column(default=now, index=True)
    sent_at: Mapped[dt.datetime | None]
    error: Mapped[str | None]
    refusals: Mapped[int] = mapped_column(default=0, server_default="0")  # attempts that it answered with no
    retracts: Mapped[bool] = mapped_column(default=False, server_default=false())
    # It went out and no answer was recorded, so the destination may have it.
    unanswered: Mapped[bool] = mapped_column(default=False, server_default=false())
    commitment: Mapped[Commitment | None] = mapped_column(index=True)
    transaction_uid: Mapped[str | None] = mapped_column(index=True)
    commitment_requests: Mapped[int] = mapped_column(default=0, server_default="0")

    result: Mapped[StoredResult] = relationship(back_populates="deliveries")
