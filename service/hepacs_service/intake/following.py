"""The short way in, for an image that only continues the series of the one before it.

That is nearly every image, and the ORM would spend more time on it than the disk does.
"""

import datetime as dt
from dataclasses import dataclass

from sqlalchemy import bindparam, insert, select, update
from sqlalchemy.orm import Session

from hepacs.store.base import now
from hepacs.store.tables import Instance, Job, JobStatus, Role

# A job that is still `receiving` is as the image before left it, but for its revision and its times.
_POSTPONE = (
    update(Job)
    .where(Job.id == bindparam("job"), Job.status == JobStatus.RECEIVING)
    .values(revision=Job.revision + 1)
)
_KNOWN = select(Instance.id).where(Instance.sop_instance_uid == bindparam("uid")).limit(1)
_ADD = insert(Instance)


@dataclass(frozen=True)
class OpenSeries:
    """Where the last image of a transfer went."""

    kinship: tuple[str, ...]
    job_id: int
    series_id: int
    transfer_id: int

    def add(self, session: Session, uid: str, path: str, size: int, due_at: dt.datetime) -> bool:
        """Says whether that was all there was to do."""
        connection = session.connection()
        # This comes first as it locks the job, against the same image on another association.
        if not connection.execute(
            _POSTPONE, {"job": self.job_id, "due_at": due_at, "last_image_at": now()}
        ).rowcount:
            return False
        if connection.execute(_KNOWN, {"uid": uid}).first():
            return False
        place = {"series_id": self.series_id, "transfer_id": self.transfer_id}
        connection.execute(
            _ADD, place | {"sop_instance_uid": uid, "role": Role.IMAGE, "path": path, "size": size}
        )
        return True
