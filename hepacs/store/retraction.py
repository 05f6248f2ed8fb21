"""Taking back a job's results from every destination that has them."""

from sqlalchemy.orm import Session

from hepacs.domain.errors import InputError
from hepacs.settings import Settings
from hepacs.store import jobs, outbox
from hepacs.store.base import now
from hepacs.store.file_names import dicom_file
from hepacs.store.tables import OPEN_COMMITMENTS, Delivery, DeliveryStatus, Lane, StoredResult


def retract(session: Session, job_id: int, settings: Settings) -> list[str]:
    """Withdraw all versions and stop the job. Gives the destinations that will be told."""
    job = jobs.get(session, job_id, lock=True)
    standing = [result for result in job.results if not result.retracted_at]
    if not standing:
        raise InputError(f"Job {job_id} has no result that is not already retracted.")
    moment, newest = now(), standing[-1]
    for result in standing:
        result.retracted_at = moment
        outbox.cancel(result)
        for delivery in result.deliveries:
            if delivery.commitment in OPEN_COMMITMENTS:
                delivery.commitment = delivery.transaction_uid = None
    destinations = sorted({delivery.destination for delivery in withdrawn_with(newest)})
    # The sender writes each note, as each names only what its destination got.
    for number, name in enumerate(destinations, 1):
        file = outbox.WITHDRAWAL if name in (outbox.HL7, outbox.FHIR) else dicom_file(f"rejection-{number}")
        newest.deliveries.append(
            Delivery(
                destination=name,
                file=file,
                status=DeliveryStatus.PENDING,
                retracts=True,
                lane=Lane.RETRACTION,
            )
        )
    later = (
        " Its destinations are told only once shadow mode ends." if settings.shadow and destinations else ""
    )
    jobs.stop(job, f"Retracted by a person.{later}")
    return destinations


def withdrawn_with(result: StoredResult) -> list[Delivery]:
    """What destinations have, or may have, of the versions that were retracted together with `result`."""
    return outbox.delivered(each for each in result.job.results if each.retracted_at == result.retracted_at)
