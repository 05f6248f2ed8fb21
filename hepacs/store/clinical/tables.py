"""The tables of patients and their clinical values."""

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


class StoredObservation(Base):
    """One version of a value. A replaced one stays, to show what an earlier report rested on."""

    __tablename__ = "observations"

    id: Mapped[int] = mapped_column(primary_key=True)
    patient: Mapped[int] = mapped_column(ForeignKey("patients.id", ondelete="CASCADE"), index=True)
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
    of_scan: Mapped[bool]
    source: Mapped[str]
    received_at: Mapped[dt.datetime] = mapped_column(default=now)
    replaced_at: Mapped[dt.datetime | None]
