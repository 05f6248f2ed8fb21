"""What came for a job, as plain rows: a study may have thousands, which the ORM is slow to load."""

from pathlib import Path
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from hepacs.settings import Settings
from hepacs.store.tables import Instance, Job, Role, Series, Transfer, TransferState


class Received(NamedTuple):
    """An object, with its series and the transfer that last brought it."""

    sop_instance_uid: str
    role: Role
    path: str | None
    problem: str | None
    series_instance_uid: str
    transfer_id: int
    transfer_state: TransferState
    arterial_only: bool


def received(session: Session, job: Job) -> list[Received]:
    """The objects of the job's study, in their order of arrival."""
    query = (
        select(Instance.sop_instance_uid, Instance.role, Instance.path, Instance.problem)
        .add_columns(Series.series_instance_uid, Transfer.id, Transfer.state, Transfer.arterial_only)
        .join_from(Instance, Series)
        .join_from(Instance, Transfer)
        .where(Series.study_id == job.study_id)
        .order_by(Instance.id)
    )
    return [Received(*row) for row in session.execute(query)]


def in_role(objects: list[Received], *roles: Role) -> list[Received]:
    return [each for each in objects if each.role in roles]


def paths_of(objects: list[Received], settings: Settings) -> list[Path]:
    """Of those that retention has not cleared."""
    return [settings.data_dir / each.path for each in objects if each.path]
