"""Which files of a result go to which destination."""

from collections.abc import Iterator

from hepacs.result import Status
from hepacs.settings import Settings
from hepacs.store.tables import UPLOADED, Delivery, DeliveryStatus, StoredResult

NOTICE = "notice.dcm"
VERIFIED = "verified.dcm"
WAITING = (DeliveryStatus.HELD, DeliveryStatus.PENDING)


def plan(result: StoredResult, settings: Settings, *, again: bool = False) -> None:
    """Queue the result's files wherever the settings want them and they are not yet queued or sent.

    With `again`, those that were sent go once more.
    """
    if settings.shadow or result.retracted_at or result.job.study.sender == UPLOADED:
        return
    enough = WAITING if again else (*WAITING, DeliveryStatus.SENT)
    planned = {(each.destination, each.file) for each in result.deliveries if each.status in enough}
    for destination, file, after_sign_off in _wanted(result, settings):
        if (destination, file) not in planned and (settings.data_dir / result.folder / file).exists():
            status = (
                DeliveryStatus.HELD if after_sign_off and not result.signed_at else DeliveryStatus.PENDING
            )
            result.deliveries.append(Delivery(destination=destination, file=file, status=status))


def _wanted(result: StoredResult, settings: Settings) -> Iterator[tuple[str, str, bool]]:
    for peer in settings.peers:
        if peer.deliver and result.status == Status.DONE:
            yield from ((peer.ae_title, f"{output}.dcm", peer.after_sign_off) for output in peer.outputs)
            if result.signed_at and "decision" in peer.outputs:
                yield peer.ae_title, VERIFIED, False
        elif peer.deliver and peer.notices and result.status != Status.SKIPPED:
            yield peer.ae_title, NOTICE, False


def cancel(result: StoredResult) -> int:
    """Cancel what has not gone out yet, and say how many files that was. A retraction always goes."""
    undelivered = [each for each in result.deliveries if each.status in WAITING and not each.retracts]
    for delivery in undelivered:
        delivery.status = DeliveryStatus.CANCELLED
    return len(undelivered)
