"""What all tables share."""

import datetime as dt
from collections.abc import Iterable, Iterator
from enum import StrEnum
from itertools import islice
from typing import Any, ClassVar, TypeVar

from sqlalchemy import JSON, BigInteger, DateTime, Dialect, Enum, Integer, MetaData, Text, TypeDecorator
from sqlalchemy.orm import DeclarativeBase

T = TypeVar("T")


def now() -> dt.datetime:
    return dt.datetime.now(dt.UTC)


def after(seconds: float) -> dt.datetime:
    return now() + dt.timedelta(seconds=seconds)


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    """Few enough at a time for the parameters of one query."""
    remaining = iter(items)
    while batch := list(islice(remaining, 2000)):
        yield batch


class UtcDateTime(TypeDecorator[dt.datetime]):
    """A time in UTC that keeps its zone, which SQLite would drop."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: dt.datetime | None, dialect: Dialect) -> dt.datetime | None:
        return value and value.astimezone(dt.UTC)

    def process_result_value(self, value: dt.datetime | None, dialect: Dialect) -> dt.datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or dt.UTC).astimezone(dt.UTC)


class Base(DeclarativeBase):
    # Named constraints let later migrations alter them on SQLite too.
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        int: BigInteger().with_variant(Integer, "sqlite"),
        str: Text,
        dt.datetime: UtcDateTime,
        dict[str, Any]: JSON(none_as_null=True),
        StrEnum: Enum(
            StrEnum, native_enum=False, length=32, values_callable=lambda kind: [each.value for each in kind]
        ),
    }
