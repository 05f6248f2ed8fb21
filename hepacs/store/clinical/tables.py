"""The tables of patients, their clinical values, and the tests that could not be read."""

import datetime as dt

from sqlalchemy import DateTime, Double, ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from hepacs.store.base import Base, now


class Patient(Base):
    """One identifier. Once merged, it is only another name for the survivor, who holds all the data."""

    __tablename__ = "patients"
    __table_args__ = (UniqueConstraint("patient_id", "issuer"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    patient_id: Mapped[str]
    issuer: Mapped[str]
    birth_date: Mapped[dt.date | None]
    sex: Mapped[str | None]
    merged_into: Mapped[int | None] = mapped_column(ForeignKey("patients.id", ondelete="CASCADE"), index=True)
    merged_via: Mapped[int | None]  # the survivor that its merge named, who may have been merged since

    @property
    def survivor_id(self) -> int:
        return self.merged_into or self.id


class StoredObservation(Base):
    """One version of a value. A replaced one stays, to show what an earlier report rested on."""

    __tablename__ = "observations"

    id: Mapped[int] = mapped_column(primary_key=True)
    patient: Mapped[int] = mapped_column(ForeignKey("patients.id", ondelete="CASCADE"), index=True)
    # The identifier that it came under, to which it returns if a merge is undone. Unknown after old merges.
    sent_for: Mapped[int | None]
    study: Mapped[int | None] = mapped_column(ForeignKey("studies.id", ondelete="CASCADE"), index=True)
    lesion: Mapped[str | None]
    variable: Mapped[str]
    number: Mapped[float | None] = mapped_column(Double)  # in the variable's own unit
    flag: Mapped[bool | None]
    text: Mapped[str | None]
    comparator: Mapped[str]
    # These two are on the site's clock, as DICOM dates are.
    taken: Mapped[dt.datetime | None] = mapped_column(DateTime)
    issued: Mapped[dt.datetime | None] = mapped_column(DateTime)
    standing: Mapped[str]
    reference: Mapped[str]
    placer: Mapped[str] = mapped_column(server_default="")
    of_scan: Mapped[bool]
    source: Mapped[str]
    received_at: Mapped[dt.datetime] = mapped_column(default=now)
    replaced_at: Mapped[dt.datetime | None]


class UnreadCode(Base):
    """A kind of laboratory result that arrives and is not stored."""

    __tablename__ = "unread_codes"

    source: Mapped[str] = mapped_column(primary_key=True)
    code: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    specimen: Mapped[str] = mapped_column(primary_key=True)
    reason: Mapped[str] = mapped_column(primary_key=True)
    times: Mapped[int]
    last_seen_at: Mapped[dt.datetime]
