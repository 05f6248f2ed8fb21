"""Storing what a message says, and only then acknowledging it."""

import logging
import uuid
from dataclasses import replace
from enum import Enum

from sqlalchemy.orm import Session

from hepacs.clinical.identity import PatientIdentity
from hepacs.clinical.observation import ClinicalRow
from hepacs.domain.errors import InputError
from hepacs.settings import Clinical, Settings
from hepacs.store import clinical
from hepacs.store.base import now
from hepacs.store.database import Database, DatabaseUnavailable
from hepacs_service.hl7 import message
from hepacs_service.hl7.message import Hl7Segment, components, header_of, segment, segments_of
from hepacs_service.hl7.results import identifier_in, patient_of, results_in

log = logging.getLogger(__name__)

_MERGES = ("A18", "A30", "A34", "A36", "A39", "A40", "A47")
_UPDATES = ("A08", "A31")


class Ack(Enum):
    """MSA-1 in original and in enhanced mode, and the error code of table 0357."""

    STORED = "AA", "CA", ()
    BAD_CONTENT = "AE", "CE", ("102", "Data type error")
    WRONG_TYPE = "AR", "CR", ("200", "Unsupported message type")
    WRONG_PROCESSING = "AR", "CR", ("202", "Unsupported processing id")
    TOO_LARGE = "AR", "CR", ("207", "Application internal error")
    TRY_AGAIN = "AR", "CE", ("207", "Application internal error")


def receive(data: bytes, settings: Settings, database: Database) -> bytes:
    """Deal with one message, and give its acknowledgement."""
    try:
        header = header_of(data)
        if header.get(11) not in ("", settings.hl7.processing_id):
            return answer(data, Ack.WRONG_PROCESSING, f"MSH-11 must be {settings.hl7.processing_id}.")
        if header.get(9) == "ORU":
            faults = _store_results(segments_of(data), settings.clinical, database)
            return answer(data, Ack.BAD_CONTENT if faults else Ack.STORED, *faults)
        if header.get(9) != "ADT":
            return answer(data, Ack.WRONG_TYPE, "hepacs takes ORU and ADT messages.")
        segments = segments_of(data)
        event = header.get(9, 2) or next((each.get(1) for each in segments if each.name == "EVN"), "")
        if event in (*_MERGES, *_UPDATES):
            with database.write() as session:
                (_merge if event in _MERGES else _update)(session, segments, settings.clinical.local_issuer)
        return answer(data, Ack.STORED)
    except InputError as error:
        return answer(data, Ack.BAD_CONTENT, f"Nothing was stored: {error}.")
    except DatabaseUnavailable:
        return answer(data, Ack.TRY_AGAIN, "Nothing was stored: the database is down. Send it again.")
    except Exception:
        log.exception("An HL7 message could not be stored.")
        return answer(data, Ack.TRY_AGAIN, "Nothing was stored: an internal error, which is in the log.")


def answer(data: bytes, outcome: Ack, *faults: str) -> bytes:
    """The acknowledgement of the message that starts with `data`."""
    try:
        header = header_of(data)
    except InputError:
        header = message.EMPTY
    original, enhanced, error_code = outcome.value
    code = enhanced if header.get(15) in ("AL", "SU", "ER") else original
    if faults:
        log.warning("An HL7 message was answered with %s. %s", code, " ".join(faults[:10]))

    def echo(number: int) -> str:
        return components(*(header.get(number, component) for component in (1, 2, 3)))

    fields = {3: echo(5) or "HEPACS", 4: echo(6), 5: echo(3), 6: echo(4)}
    fields |= {7: message.time_stamp(now().astimezone()), 9: components("ACK", header.get(9, 2), "ACK")}
    fields |= {10: uuid.uuid4().hex[:20], 11: echo(11) or "P", 12: echo(12) or "2.5.1", 18: echo(18)}
    # Before version 2.5 the text could only go in MSA-3, so the first fault goes there too.
    texts = [fault.encode("ascii", "replace").decode() for fault in faults[:10]]
    errors = [{3: components(*error_code, "HL70357"), 4: "E", 8: components(text)} for text in texts]
    status = segment("MSA", {1: code, 2: echo(10), 3: components(texts[0][:80]) if texts else ""})
    reply = message.joined([segment("MSH", fields), status, *(segment("ERR", each) for each in errors)])
    return reply.encode("latin-1")


def _store_results(segments: list[Hl7Segment], settings: Clinical, database: Database) -> list[str]:
    results = results_in(segments, settings)
    if not (results.rows or results.cancelled_orders):
        return results.faults
    with database.write() as session:
        rows = list(results.rows)
        for patient, cancellation in results.cancelled_orders:
            known = clinical.observations_of_patient(session, patient, settings.local_issuer)
            withdrawn = [
                replace(cancellation, variable=each.variable, taken=each.taken)
                for each in known
                if each.reference == cancellation.reference
            ]
            rows.insert(0, ClinicalRow(patient, withdrawn, "OBR"))
        return results.faults + clinical.store_rows(session, rows).faults


def _update(session: Session, segments: list[Hl7Segment], local_issuer: str) -> None:
    for each in segments:
        if each.name == "PID":
            clinical.correct_identity(session, patient_of(each, local_issuer), local_issuer)


def _merge(session: Session, segments: list[Hl7Segment], local_issuer: str) -> None:
    survivor, merged = None, False
    for each in segments:
        if each.name == "PID":
            survivor = patient_of(each, local_issuer)
        elif each.name == "MRG" and survivor:
            patient_id, issuer = identifier_in(each, 1, survivor.issuer or local_issuer)
            clinical.merge_patients(session, survivor, PatientIdentity(patient_id, issuer or survivor.issuer))
            merged = True
    if not merged:
        raise InputError("a merge needs a PID segment and, after it, an MRG segment")
