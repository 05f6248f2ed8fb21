"""Telling the service that a commit, in any process, has made work for it, so that it need not poll.

PostgreSQL has NOTIFY. SQLite's processes share a host, and use a named pipe.
"""

import datetime as dt
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import Engine, event, func, inspect, select
from sqlalchemy.orm import Session, sessionmaker

from hepacs.store.tables import Delivery, Job
from hepacs.system.named_pipe import signal_pipe


class Work(StrEnum):
    """The values name a channel of PostgreSQL, or a named pipe."""

    JOBS = "hepacs_jobs"
    OUTBOX = "hepacs_outbox"


def next_due(session: Session, work: Work, since: dt.datetime) -> dt.datetime | None:
    """When the first of the work comes due that was not due at `since`."""
    due_at = Job.due_at if work is Work.JOBS else Delivery.due_at
    return session.scalar(select(func.min(due_at)).where(due_at > since))


def announce_work(writing: sessionmaker[Session], pipes: Path | None) -> None:
    """Of what `writing` sessions do to rows that they have loaded or added. An UPDATE goes unseen."""
    event.listen(writing, "after_flush", _note_work)
    if pipes:
        event.listen(writing, "after_commit", partial(_signal, pipes))
    else:
        event.listen(writing, "before_commit", _notify)


def _signal(pipes: Path, session: Session) -> None:
    for work in _work_made(session):
        signal_pipe(pipes / work)


def _notify(session: Session) -> None:
    session.flush()
    for work in _work_made(session):
        session.connection().exec_driver_sql(f"NOTIFY {work}")  # it goes out with the commit


def _note_work(session: Session, _: Any) -> None:
    """By row, so that a job counts as its transaction leaves it."""
    by_row, new = session.info.setdefault("work", {}), session.new
    for row in (*new, *session.dirty):
        if isinstance(row, Job):
            by_row[row] = Work.JOBS if row.due_at and not row.lease else None
        elif isinstance(row, Delivery) and (row in new or inspect(row).attrs.due_at.history.added):
            by_row[row] = Work.OUTBOX


def _work_made(session: Session) -> set[Work]:
    return {work for work in session.info.get("work", {}).values() if work}


class PostgresListener:
    """A connection to PostgreSQL that is used like a PipeReader."""

    def __init__(self, engine: Engine, work: Work) -> None:
        self._connection, self._work = engine.connect().execution_options(isolation_level="AUTOCOMMIT"), work
        driver: Any = self._connection.connection.driver_connection
        driver.add_notify_handler(lambda _: None)  # or else psycopg keeps them all
        self._descriptor: int = driver.fileno()
        self._connection.detach()  # it must not go back to the pool still listening
        self.drain()

    def fileno(self) -> int:
        return self._descriptor

    def drain(self) -> None:
        """Any statement reads what has come."""
        self._connection.exec_driver_sql(f"LISTEN {self._work}")

    def close(self) -> None:
        self._connection.close()
