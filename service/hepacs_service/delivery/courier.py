"""Works off the outbox. Each destination has its own courier, so that a dead one delays no other."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sqlalchemy import Select, select

from hepacs.logs import describe
from hepacs.settings import Settings
from hepacs.store.base import after, now
from hepacs.store.database import Database, DatabaseUnavailable
from hepacs.store.tables import Delivery, DeliveryStatus
from hepacs_service.background import repeating
from hepacs_service.delivery.cstore import CStore
from hepacs_service.delivery.parcel import Destination, Parcel, Receipt, Unreachable

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.1
_LONGEST_BACKOFF_SECONDS = 300


class Courier:
    def __init__(self, settings: Settings, database: Database, destination: Destination) -> None:
        self._settings, self._database, self._destination = settings, database, destination

    def deliver_next(self) -> bool:
        """Send the oldest result that is due. Says whether there was one."""
        with self._database.read() as session:
            first = session.scalar(self._due().limit(1))
            if first is None:
                return False
            folder, job_id = self._settings.data_dir / first.result.folder, first.result.job_id
            due = session.scalars(self._due().filter_by(result_id=first.result_id))
            unanswered = {folder / delivery.file: delivery.id for delivery in due}
        try:
            for receipt in self._destination.send(Parcel(first.result_id, list(unanswered))):
                self._record(
                    select(Delivery).filter_by(id=unanswered.pop(receipt.file)),
                    receipt.error,
                    receipt.max_attempts,
                )
                log.info("Job %d: %s %s", job_id, receipt.file.name, self._fate(receipt))
        except Unreachable as error:
            log.warning("Job %d: %s", job_id, error)
            self._record(self._due(), str(error))
        except DatabaseUnavailable:
            raise
        except Exception as error:
            # One result that cannot be sent must not hold up those behind it.
            log.exception("Job %d: delivery to %s failed.", job_id, self._destination.name)
            self._record(select(Delivery).where(Delivery.id.in_(unanswered.values())), describe(error))
        return True

    def _fate(self, receipt: Receipt) -> str:
        return (
            f"was not delivered. {receipt.error}" if receipt.error else f"went to {self._destination.name}."
        )

    def _due(self) -> Select[Delivery]:
        waiting = select(Delivery).filter_by(
            status=DeliveryStatus.PENDING, destination=self._destination.name
        )
        return waiting.where(Delivery.due_at <= now()).order_by(Delivery.id)

    def _record(self, which: Select[Delivery], error: str | None, max_attempts: int | None = None) -> None:
        with self._database.write() as session:
            for delivery in session.scalars(which.with_for_update()):
                delivery.attempts += 1
                delivery.error = error
                if error is None:
                    # Even if it was cancelled meanwhile: the record must say what the destination holds.
                    delivery.status, delivery.sent_at = DeliveryStatus.SENT, now()
                elif max_attempts and delivery.attempts >= max_attempts:
                    delivery.status = DeliveryStatus.REFUSED
                else:
                    delivery.due_at = after(
                        min(2 ** min(delivery.attempts - 1, 10), _LONGEST_BACKOFF_SECONDS)
                    )


@contextmanager
def delivering(settings: Settings, database: Database) -> Iterator[None]:
    destinations = (
        [] if settings.shadow else [CStore(settings, peer) for peer in settings.peers if peer.deliver]
    )
    with ExitStack() as couriers:
        for destination in destinations:
            step = Courier(settings, database, destination).deliver_next
            couriers.enter_context(repeating(f"Delivery to {destination.name}", step, _LOOK_SECONDS))
        yield
