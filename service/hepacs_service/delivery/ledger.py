"""One destination's rows of the outbox: what is due, and what became of it."""

from pathlib import Path

from sqlalchemy import bindparam, select, update
from sqlalchemy.orm import Session, aliased

from hepacs.logs import describe
from hepacs.store.base import after, now
from hepacs.store.retraction import withdrawn_with
from hepacs.store.tables import Commitment, Delivery, DeliveryStatus, Job, StoredResult
from hepacs_service.delivery.parcel import USUAL_TRIES, BrokenOff, Destination, Item, Refusal

_LONGEST_BACKOFF_SECONDS = 300
_INDEXING_SECONDS = 1
"""Before commitment is asked for, so that one request covers a result and the archive has filed it."""

# What goes out about a job keeps its order, so that a withdrawal never follows the next version.
_earlier, _its_result = aliased(Delivery), aliased(StoredResult)
_IS_BEHIND = (
    select(_earlier.id)
    .join(_its_result, _its_result.id == _earlier.result_id)
    .where(_its_result.job_id == Job.id, _its_result.id < StoredResult.id)
    .where(_earlier.destination == Delivery.destination, _earlier.status == DeliveryStatus.PENDING)
    .exists()
)
_DUE = (
    select(Delivery.id, Delivery.file, Delivery.retracts, StoredResult.folder, StoredResult.job_id)
    .join_from(Delivery, StoredResult)
    .join(Job)
    .where(Delivery.due_at <= bindparam("now"), ~_IS_BEHIND)
    .order_by(Delivery.retracts.desc(), Job.backfill, Delivery.id)
    .limit(16)  # more than a result has files
)
_LOCK_JOB = select(Job.id).where(Job.id == bindparam("job")).with_for_update()


class Ledger:
    def __init__(self, destination: Destination, data_dir: Path) -> None:
        self._destination, self._data_dir = destination, data_dir
        self._waiting = (Delivery.status == DeliveryStatus.PENDING) & (
            Delivery.destination == destination.name
        )
        if not destination.gets_results:
            self._waiting &= Delivery.retracts
        self._due = _DUE.where(self._waiting)
        self._was_away = False

    def next_items(self, session: Session) -> list[Item]:
        """What is due of one result. Retractions come first, and then live scans."""
        rows = session.execute(self._due, {"now": now()}).all()
        return [
            Item(row.id, row.job_id, self._data_dir / row.folder / row.file, row.retracts)
            for row in rows
            if row.folder == rows[0].folder
        ]

    def rejected_by(self, session: Session, item: Item) -> list[Path]:
        """The files that a retraction has to name. If there are none, it is cancelled."""
        if (note := _locked(session, item)) is None:
            return []
        got = [each for each in withdrawn_with(note.result) if each.destination == note.destination]
        if not got:  # all that was on its way at the retraction was then refused
            note.status = DeliveryStatus.CANCELLED
        return sorted({self._data_dir / each.result.folder / each.file for each in got})

    def note_departure(self, session: Session, item: Item) -> bool | None:
        """Said before it goes, so that a retraction finds it even after a crash.

        Gives whether the destination may have had it already, or None if it is no longer to go.
        """
        delivery = _locked(session, item)
        if delivery is None or delivery.status is not DeliveryStatus.PENDING:
            return None
        was_unanswered, delivery.unanswered = delivery.unanswered, True
        return was_unanswered

    def undo_departure(self, session: Session, item: Item) -> None:
        """The destination cannot have it, after all."""
        if delivery := _locked(session, item):
            delivery.unanswered = False

    def note_success(self, session: Session, item: Item) -> None:
        if (delivery := _locked(session, item)) is None:
            return
        # Even if it was cancelled meanwhile: the record must say what the destination holds.
        delivery.status, delivery.sent_at, delivery.error = DeliveryStatus.SENT, now(), None
        delivery.attempts, delivery.unanswered = delivery.attempts + 1, False
        if self._destination.commits and not delivery.result.retracted_at:
            delivery.commitment, delivery.commitment_requests = Commitment.WANTED, 0
            delivery.due_at = after(_INDEXING_SECONDS)
        if self._was_away:
            self._was_away = False
            held_up = select(Delivery.id).where(self._waiting, Delivery.refusals == 0)
            unlocked = Delivery.id.in_(held_up.with_for_update(skip_locked=True))
            session.execute(update(Delivery).where(unlocked).values(due_at=now()))

    def note_failure(self, session: Session, item: Item, error: Exception) -> None:
        if (delivery := _locked(session, item)) is None:
            return
        _put_off(delivery, describe(error))
        if isinstance(error, BrokenOff):
            return
        delivery.refusals += 1
        tries = error.tries if isinstance(error, Refusal) else USUAL_TRIES
        if tries and delivery.refusals >= tries and delivery.status is DeliveryStatus.PENDING:
            delivery.status = DeliveryStatus.REFUSED

    def note_outage(self, session: Session, cause: str) -> None:
        self._was_away = True
        due = select(Delivery).where(self._waiting, Delivery.due_at <= now())
        for delivery in session.scalars(due.with_for_update(skip_locked=True)):
            _put_off(delivery, cause)


def _locked(session: Session, item: Item) -> Delivery | None:
    """Under its job's lock, as people's decisions are. None if the job was erased."""
    is_there = session.scalar(_LOCK_JOB, {"job": item.job_id})
    return session.get(Delivery, item.delivery_id) if is_there else None


def _put_off(delivery: Delivery, cause: str) -> None:
    backoff = min(2 ** min(delivery.attempts, 10), _LONGEST_BACKOFF_SECONDS)
    delivery.attempts, delivery.error, delivery.due_at = delivery.attempts + 1, cause, after(backoff)
