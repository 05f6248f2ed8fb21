"""Delivery of a result as an HL7 or a FHIR message."""

from contextlib import nullcontext
from dataclasses import replace

from hepacs.domain.errors import InputError
from hepacs.domain.result import Result
from hepacs.imaging.dicom.instances import read_instances
from hepacs.settings import Settings
from hepacs.store import file_names, outbox
from hepacs.store.clinical import patients
from hepacs.store.database import Database
from hepacs.store.identity import study_columns
from hepacs.store.tables import Delivery, Study
from hepacs_service.delivery.destination import Destination, OutboxItem, Refusal
from hepacs_service.fhir.report import send_report
from hepacs_service.hl7.report import send_oru
from hepacs_service.outgoing import Outgoing, short_id

_SENDERS = {outbox.HL7: send_oru, outbox.FHIR: send_report}


def message_receiver(settings: Settings, database: Database, name: str) -> Destination:
    def send(item: OutboxItem) -> None:
        _SENDERS[name](settings, _message(database, item))

    return Destination(name, lambda _: nullcontext(send))


def _message(database: Database, item: OutboxItem) -> Outgoing:
    with database.read() as session:
        delivery = session.get_one(Delivery, item.delivery_id)
        stored, study = delivery.result, delivery.result.job.study
        is_final = delivery.file == outbox.FINAL
        pdf = file_names.as_issued(item.file.with_name(file_names.PDF), is_signed=is_final)
        earlier = [each for each in stored.job.results if each.id < stored.id and not each.retracted_at]
        has = {(each.destination, each.file) for each in outbox.delivered(earlier)}
        # PACS may have corrected the study since, and a withdrawal has to name whom the report named.
        files = [item.file.with_name(each) for each in (file_names.DECISION, file_names.NOTICE)]
        written = read_instances(files)[0] if delivery.retracts else []
        named = Study(**study_columns(written[0].header)) if written else study
        try:
            return Outgoing(
                result=Result.model_validate(stored.document),
                patient=replace(patients.of_study(named), name=named.patient_name),
                accession_number=named.accession_number,
                message_id=short_id(f"{stored.folder}/{delivery.file}"),
                pdf=pdf.read_bytes() if pdf.exists() else None,
                study_uid=study.study_instance_uid,
                signed_by=stored.signed_by if is_final else None,
                signed_at=stored.signed_at if is_final else None,
                retracted_at=stored.retracted_at if delivery.retracts else None,
                replaces_signed=(delivery.destination, outbox.FINAL) in has,
            )
        except InputError as error:
            raise Refusal(str(error), tries=1) from None
