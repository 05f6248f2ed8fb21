"""Works off the outbox. Each destination has its own courier, so that a dead one delays no other."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from pydicom.errors import InvalidDicomError

from hepacs.errors import HepacsError
from hepacs.logs import describe
from hepacs.settings import Settings
from hepacs.store import outbox
from hepacs.store.database import Database, DatabaseUnavailable
from hepacs.store.wakeups import Work
from hepacs_service.background import repeating
from hepacs_service.delivery.commitment import Committer
from hepacs_service.delivery.dicom import DicomPeer
from hepacs_service.delivery.ledger import Ledger
from hepacs_service.delivery.messages import MessageReceiver
from hepacs_service.delivery.parcel import BrokenOff, Destination, Item, Refusal, Unreachable, file_meta
from hepacs_service.delivery.rejection import write_note
from hepacs_service.waking import SAFETY_NET_SECONDS, waking

log = logging.getLogger(__name__)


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


class Courier:
    def __init__(self, settings: Settings, database: Database, destination: Destination) -> None:
        self._database, self._destination = database, destination
        self._ledger = Ledger(destination, settings.data_dir)

    def deliver_next(self) -> bool:
        """Send what is due of one result. Says whether there was any."""
        with self._database.read() as session:
            items = self._ledger.next_items(session)
        if ready := [item for item in items if self._prepare(item)]:
            try:
                with self._destination.connected(ready) as send:
                    self._send_all(ready, send)
            except BrokenOff:
                pass  # recorded with its item; the others go on a new connection
            except DatabaseUnavailable:
                raise
            except HepacsError as error:
                log.warning("%s", error)
                with self._database.write() as session:
                    self._ledger.note_outage(session, str(error))
        return bool(items)

    def _prepare(self, item: Item) -> bool:
        """Says whether the item's file is fit to send, so that a lost one holds up no other."""
        if item.file.suffix != ".dcm":
            return True
        try:
            if item.retracts and not item.file.exists():
                with self._database.write() as session:
                    rejected = self._ledger.rejected_by(session, item)
                if not rejected:
                    return False
                write_note(rejected, item.file)
            file_meta(item.file)
        except DatabaseUnavailable:
            raise
        except (OSError, InvalidDicomError, HepacsError) as error:
            self._record_failure(item, error, undo_departure=False)
            return False
        return True

    def _send_all(self, items: list[Item], send: Callable[[Item], None]) -> None:
        """One commit records an item's arrival and the next one's departure."""
        arrived = None
        for item in items:
            with self._database.write() as session:
                if arrived:
                    self._ledger.note_success(session, arrived)
                was_unanswered = self._ledger.note_departure(session, item)
            is_to_go = was_unanswered is not None
            arrived = item if is_to_go and self._send(item, send, is_first_time=not was_unanswered) else None
        if arrived:
            with self._database.write() as session:
                self._ledger.note_success(session, arrived)

    def _send(self, item: Item, send: Callable[[Item], None], *, is_first_time: bool) -> bool:
        """Says whether the destination took it. `is_first_time`: it cannot have had it before."""
        try:
            send(item)
        except BrokenOff as error:
            self._record_failure(item, error, undo_departure=False)
            raise
        except Unreachable:
            if is_first_time:
                with self._database.write() as session:
                    self._ledger.undo_departure(session, item)
            raise
        except DatabaseUnavailable:
            raise
        except Exception as error:
            # One item that cannot be sent must not hold up those behind it.
            if not isinstance(error, HepacsError):
                log.exception("Job %d: delivery to %s failed.", item.job_id, self._destination.name)
            self._record_failure(item, error, undo_departure=is_first_time and isinstance(error, Refusal))
            return False
        log.info("Job %d: %s went to %s.", item.job_id, item.file.name, self._destination.name)
        return True

    def _record_failure(self, item: Item, error: Exception, *, undo_departure: bool) -> None:
        with self._database.write() as session:
            self._ledger.note_failure(session, item, error)
            if undo_departure:
                self._ledger.undo_departure(session, item)
        log.warning("Job %d: %s was not delivered. %s", item.job_id, item.file.name, describe(error))
