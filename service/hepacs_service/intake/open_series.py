"""Recording the images that only continue the series of the one before them, which nearly all do.

They need two plain statements each, and those that wait at the same time share one flush of their
folder and one commit.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, bindparam, exists, insert, select, update

from hepacs.store.base import after, now
from hepacs.store.database import Database
from hepacs.store.tables import Instance, Job, JobStatus, Role
from hepacs.system.durable import sync

SETTLE_SECONDS = 2
"""The lull after which a worker takes a first look, if nothing says sooner that a series is there."""

# A job that is still `receiving` is as the image before left it, but for its revision and its times.
_POSTPONE = (
    update(Job)
    .where(Job.id == bindparam("job"), Job.status == JobStatus.RECEIVING)
    .values(revision=Job.revision + 1)
)
_COLUMNS = ("series_id", "transfer_id", "sop_instance_uid", "role", "path", "size")
_ADD_IF_UNKNOWN = (
    insert(Instance)
    .from_select(
        _COLUMNS,
        select(*(bindparam(name, type_=Instance.__table__.c[name].type) for name in _COLUMNS)).where(
            ~exists().where(Instance.sop_instance_uid == bindparam("sop_instance_uid"))
        ),
    )
    .execution_options(preserve_rowcount=True)
)


@dataclass(frozen=True)
class OpenSeries:
    """Where the last image of a transfer went."""

    kinship: tuple[str, ...]
    job_id: int
    series_id: int
    transfer_id: int


@dataclass
class _Follower:
    series: OpenSeries
    uid: str
    file: Path
    size: int
    outcome: bool | BaseException | None = None


class Followers:
    """Whoever finds no commit under way makes the next one, for all who wait."""

    def __init__(self, database: Database, data_dir: Path) -> None:
        self._database, self._data_dir = database, data_dir
        self._waiting: list[_Follower] = []
        self._is_committing = False
        self._turn = threading.Condition()

    def add(self, series: OpenSeries, uid: str, file: Path, size: int) -> bool:
        """Says whether the image is committed. It is not if its UID is known, or its job has moved on."""
        follower, group = _Follower(series, uid, file, size), []
        with self._turn:
            self._waiting.append(follower)
            self._turn.wait_for(lambda: follower.outcome is not None or not self._is_committing)
            if follower.outcome is None:
                group, self._waiting, self._is_committing = self._waiting, [], True
        if group:
            group.sort(key=lambda each: each.series.job_id)  # the order in which everyone locks jobs
            outcomes = self._commit(group)
            with self._turn:
                for each, outcome in zip(group, outcomes, strict=True):
                    each.outcome = outcome
                self._is_committing = False
                self._turn.notify_all()
        if isinstance(follower.outcome, BaseException):
            raise follower.outcome
        return bool(follower.outcome)

    def _commit(self, group: list[_Follower]) -> Sequence[bool | BaseException]:
        try:
            # This is also when SQLite is free for other writers, however many images wait.
            for folder in {follower.file.parent for follower in group}:
                sync(folder)
            with self._database.write() as session:
                return [self._insert(session.connection(), follower) for follower in group]
        except BaseException as error:  # noqa: BLE001  each follower raises it in its own thread
            return [error] * len(group)

    def _insert(self, connection: Connection, follower: _Follower) -> bool:
        series, path = follower.series, str(follower.file.relative_to(self._data_dir))
        # This comes first as it locks the job, against the same image on another association.
        times = {"job": series.job_id, "due_at": after(SETTLE_SECONDS), "last_image_at": now()}
        if not connection.execute(_POSTPONE, times).rowcount:
            return False
        row = series.series_id, series.transfer_id, follower.uid, Role.IMAGE, path, follower.size
        return bool(connection.execute(_ADD_IF_UNKNOWN, dict(zip(_COLUMNS, row, strict=True))).rowcount)
