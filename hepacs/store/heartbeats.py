"""Which workers are alive, and what each runs on."""

import datetime as dt
import os
import socket
from collections.abc import Sequence

from sqlalchemy import delete
from sqlalchemy.orm import Mapped, Session, mapped_column

from hepacs.store.base import Base, after, now

BEAT_SECONDS = 10
FALLBACK = "cpu (fallback)"
"""The device of a worker that has a GPU which it cannot use."""
_SILENT_SECONDS = 3 * BEAT_SECONDS
_FORGOTTEN_SECONDS = 3600


class Heartbeat(Base):
    """One process of a worker."""

    __tablename__ = "heartbeats"

    name: Mapped[str] = mapped_column(primary_key=True)
    queues: Mapped[str]  # with commas between
    device: Mapped[str | None]  # what its loaded segmenter reports; None if it does not segment
    started_at: Mapped[dt.datetime]
    seen_at: Mapped[dt.datetime]

    @property
    def is_alive(self) -> bool:
        return self.seen_at > after(-_SILENT_SECONDS)


def beat(session: Session, queues: Sequence[str], device: str | None, started_at: dt.datetime) -> None:
    session.execute(delete(Heartbeat).where(Heartbeat.seen_at < after(-_FORGOTTEN_SECONDS)))
    session.merge(
        Heartbeat(
            name=_own_name(), queues=",".join(queues), device=device, started_at=started_at, seen_at=now()
        )
    )


def leave(session: Session) -> None:
    """So that only a worker that died is shown as silent."""
    session.execute(delete(Heartbeat).filter_by(name=_own_name()))


def _own_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"
