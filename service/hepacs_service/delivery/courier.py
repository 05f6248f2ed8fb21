"""Works off the outbox. Each destination has its own courier, so that a dead one delays no other."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pydicom.errors import InvalidDicomError
from sqlalchemy import Select, bindparam, select, update
from sqlalchemy.orm import Session, aliased

from hepacs.errors import HepacsError
from hepacs.logs import describe
from hepacs.settings import Settings
from hepacs.store import outbox
from hepacs.store.base import after, now
from hepacs.store.database import Database, DatabaseUnavailable
from hepacs.store.retraction import withdrawn_with
from hepacs.store.tables import Commitment, Delivery, DeliveryStatus, Job, StoredResult
from hepacs.store.wakeups import Work
from hepacs_service.background import repeating
from hepacs_service.delivery.commitment import Committer
from hepacs_service.delivery.dicom import DicomPeer
from hepacs_service.delivery.messages import MessageReceiver
from hepacs_service.delivery.parcel import (
    USUAL_TRIES,
    BrokenOff,
    Destination,
    Item,
    Refusal,
    Unreachable,
    file_meta,
)
from hepacs_service.delivery.rejection import write_note
from hepacs_service.waking import SAFETY_NET_SECONDS, waking

log = logging.getLogger(__name__)

_LONGEST_BACKOFF_SECONDS = 300
_INDEXING_SECONDS = 1
"""Before commitment is asked for, so that one request covers a result and the archive has filed it."""


class Courier:
    def __init__(self, settings: Settings, database: Database, destination: Destination) -> None:
        self._settings, self._database, self._destination = settings, database, destination
        self._waiting = (Delivery.status == DeliveryStatus.PENDING) & (
            Delivery.destination == destination.name
        )
        if not destination.gets_results:
            self._waiting &= Delivery.retracts
        self._due = self._due_query()
        self._was_away = False

    def deliver_next(self) -> bool:
        """Send what is due of one result, live scans first. Says whether there was any."""
        with self._database.read() as session:
            first = session.scalar(self._due.limit(1), {"now": now()})
            if first is None:
                return False
            folder, job_id = self._settings.data_dir / first.result.folder, first.result.job_id
            due = session.scalars(self._due.where(Delivery.result_id == first.result_id), {"now": now()})
            items = [Item(each.id, job_id, folder / each.file, each.retracts) for each in due]
        if ready := [item for item in items if self._prepare(item)]:
            try:
                with self._destination.connected(ready) as send:
                    for item in ready:
                        self._deliver(item, send)
            except BrokenOff:
                pass  # recorded with its item; the others go on a new connection
            except DatabaseUnavailable:
                raise
            except HepacsError as error:
                self._postpone_all(str(error))
        return True

    def _due_query(self) -> Select[Delivery]:
        # What goes out about a job keeps its order, so that a withdrawal never follows the next version.
        earlier, its_result = aliased(Delivery), aliased(StoredResult)
        is_behind = (
            select(earlier.id)
            .join(its_result, its_result.id == earlier.result_id)
            .where(its_result.job_id == Job.id, its_result.id < StoredResult.id)
            .where(earlier.destination == Delivery.destination, earlier.status == DeliveryStatus.PENDING)
            .exists()
        )
        query = (
            select(Delivery)
            .join(StoredResult)
            .join(Job)
            .where(self._waiting, Delivery.due_at <= bindparam("now"))
        )
        return query.where(~is_behind).order_by(Delivery.retracts.desc(), Job.backfill, Delivery.id)

    def _prepare(self, item: Item) -> bool:
        """Says whether the item's file is fit to send, so that a lost one holds up no other."""
        if item.file.suffix != ".dcm":
            return True
        try:
            if item.retracts and not item.file.exists():
                if not (rejected := self._rejected_by(item)):
                    return False
                write_note(rejected, item.file)
            file_meta(item.file)
        except DatabaseUnavailable:
            raise
        except (OSError, InvalidDicomError, HepacsError) as error:
            self._record(item, error, unanswered=None)
            return False
        return True

    def _rejected_by(self, item: Item) -> list[Path]:
        """The files that a retraction has to name. If there are none, it is cancelled."""
        with self._database.write() as session:
            if (note := _locked(session, item)) is None:
                return []
            got = [each for each in withdrawn_with(note.result) if each.destination == note.destination]
            if not got:  # all that was on its way at the retraction was then refused
                note.status = DeliveryStatus.CANCELLED
            return sorted({self._settings.data_dir / each.result.folder / each.file for each in got})

    def _deliver(self, item: Item, send: Callable[[Item], None]) -> None:
        with self._database.write() as session:
            delivery = _locked(session, item)
            if delivery is None or delivery.status is not DeliveryStatus.PENDING:
                return
            # Said before it goes, so that a retraction finds it even after a crash.
            was_unanswered, delivery.unanswered = delivery.unanswered, True
        try:
            send(item)
        except BrokenOff as error:
            self._record(item, error, unanswered=True)
            raise
        except Unreachable:
            with self._database.write() as session:
                if delivery := _locked(session, item):
                    delivery.unanswered = was_unanswered
            raise
        except DatabaseUnavailable:
            raise
        except Exception as error:
            # One item that cannot be sent must not hold up those behind it.
            if not isinstance(error, HepacsError):
                log.exception("Job %d: delivery to %s failed.", item.job_id, self._destination.name)
            self._record(item, error, unanswered=was_unanswered or not isinstance(error, Refusal))
        else:
            self._record(item, None, unanswered=False)

    def _record(self, item: Item, error: Exception | None, *, unanswered: bool | None) -> None:
        with self._database.write() as session:
            delivery = _locked(session, item)
            if delivery is None:
                return
            delivery.attempts += 1
            if unanswered is not None:
                delivery.unanswered = unanswered
            if error is None:
                self._note_success(session, delivery)
            else:
                _note_failure(delivery, error)
        fate = f"was not delivered. {describe(error)}" if error else f"went to {self._destination.name}."
        log.log(
            logging.WARNING if error else logging.INFO, "Job %d: %s %s", item.job_id, item.file.name, fate
        )

    def _note_success(self, session: Session, delivery: Delivery) -> None:
        # Even if it was cancelled meanwhile: the record must say what the destination holds.
        delivery.status, delivery.sent_at, delivery.error = DeliveryStatus.SENT, now(), None
        if self._destination.commits and not delivery.result.retracted_at:
            delivery.commitment, delivery.commitment_requests = Commitment.WANTED, 0
            delivery.due_at = after(_INDEXING_SECONDS)
        if self._was_away:
            self._was_away = False
            held_up = select(Delivery.id).where(self._waiting, Delivery.refusals == 0)
            unlocked = Delivery.id.in_(held_up.with_for_update(skip_locked=True))
            session.execute(update(Delivery).where(unlocked).values(due_at=now()))

    def _postpone_all(self, cause: str) -> None:
        log.warning("%s", cause)
        self._was_away = True
        with self._database.write() as session:
            due = select(Delivery).where(self._waiting, Delivery.due_at <= now())
            for delivery in session.scalars(due.with_for_update(skip_locked=True)):
                delivery.attempts += 1
                delivery.error, delivery.due_at = cause, after(_backoff(delivery.attempts))


def _locked(session: Session, item: Item) -> Delivery | None:
    """Under its job's lock, as people's decisions are. None if the job was erased."""
    job = session.get(Job, item.job_id, with_for_update=True)
    return session.get(Delivery, item.delivery_id) if job else None


def _note_failure(delivery: Delivery, error: Exception) -> None:
    delivery.error, delivery.due_at = describe(error), after(_backoff(delivery.attempts))
    if isinstance(error, BrokenOff):
        return
    delivery.refusals += 1
    tries = error.tries if isinstance(error, Refusal) else USUAL_TRIES
    if tries and delivery.refusals >= tries and delivery.status is DeliveryStatus.PENDING:
        delivery.status = DeliveryStatus.REFUSED


def _backoff(attempts: int) -> float:
    return min(2 ** min(attempts - 1, 10), _LONGEST_BACKOFF_SECONDS)


@contextmanager
def delivering(settings: Settings, database: Database) -> Iterator[None]:
    # A peer that no longer gets results may still be owed a retraction.
    destinations: list[Destination] = [DicomPeer(settings, peer) for peer in settings.peers]
    destinations += [
        MessageReceiver(settings, database, name) for name in outbox.message_destinations(settings)
    ]
    steps = {
        f"Delivery to {each.name}": Courier(settings, database, each).deliver_next for each in destinations
    }
    for peer in (peer for peer in settings.peers if peer.commitment):
        steps[f"Commitment by {peer.ae_title}"] = Committer(settings, database, peer).request_next
    with ExitStack() as threads:
        if not settings.shadow:
            wakes = [threads.enter_context(repeating(*each, SAFETY_NET_SECONDS)) for each in steps.items()]
            threads.enter_context(waking(database, Work.OUTBOX, wakes))
        yield
