"""Storing what a message says, and only then acknowledging it."""

import logging
import uuid
from dataclasses import replace
from enum import Enum

from sqlalchemy.orm import Session

from hepacs.clinical.codings import UnreadTest
from hepacs.clinical.identity import PatientIdentity
from hepacs.clinical.observation import ClinicalRow, Observation
from hepacs.domain.errors import InputError
from hepacs.settings import Clinical, Settings
from hepacs.store import clinical
from hepacs.store.base import now
from hepacs.store.clinical import merging
from hepacs.store.clinical.reading import current_versions
from hepacs.store.clinical.unread_codes import note_unread
from hepacs.store.clinical.writing import related_records
from hepacs.store.database import Database, DatabaseUnavailable
from hepacs_service.hl7 import message
from hepacs_service.hl7.message import Hl7Segment, components, header_of, segment, segments_of
from hepacs_service.hl7.results import (
    ORDER_TYPES,
    RESULT_TYPES,
    SOURCE,
    MessageContents,
    identifier_in,
    patient_of,
    results_in,
)

log = logging.getLogger(__name__)

_MERGES = ("A18", "A30", "A34", "A36", "A39", "A40")
_CHANGES_OF_ID = ("A46", "A47")
_UNLINK = "A37"
# These link or move records in ways that hepacs cannot follow.
_NOT_FOLLOWED = ("A24", "A43")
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
        if (kind := header.get(9)) not in (*RESULT_TYPES, *ORDER_TYPES, "ADT"):
            return answer(data, Ack.WRONG_TYPE, "hepacs takes ORU, OUL, ORM, OML and ADT messages.")
        segments = segments_of(data)
        event = header.get(9, 2) or next((each.get(1) for each in segments if each.name == "EVN"), "")
        if kind != "ADT":
            contents = results_in(segments, settings.clinical, f"{kind}^{event}")
            faults = _store_results(contents, settings.clinical, database)
            return answer(data, Ack.BAD_CONTENT if faults else Ack.STORED, *faults)
        if event in (*_MERGES, *_CHANGES_OF_ID, _UNLINK, *_UPDATES, *_NOT_FOLLOWED):
            with database.write() as session:
                _register(session, event, segments, settings.clinical.local_issuer)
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


def _store_results(contents: MessageContents, settings: Clinical, database: Database) -> list[str]:
    if not (contents.rows or contents.cancelled_orders or contents.unread):
        return contents.faults
    with database.write() as session:
        note_unread(session, SOURCE, contents.unread)
        rows = list(contents.rows)
        for patient, cancellation in contents.cancelled_orders:
            owners = set(related_records(session, patient, settings.local_issuer, amends=True))
            withdrawn = [
                replace(cancellation, variable=each.variable, taken=each.taken, reference=each.reference)
                for *_, each in current_versions(session, owners)
                if _is_of_order(each, cancellation)
            ]
            if withdrawn:
                rows.insert(0, ClinicalRow(patient, withdrawn, "The cancellation"))
        return contents.faults + clinical.store_rows(session, rows, local_issuer=settings.local_issuer).faults


def _is_of_order(result: Observation, cancellation: Observation) -> bool:
    """The laboratory's number decides, where both have one. The placer's may cover several of those."""
    if all(each.reference != each.placer for each in (result, cancellation)) or not cancellation.placer:
        return result.reference == cancellation.reference
    return cancellation.placer == (result.placer or result.reference)


def _register(session: Session, event: str, segments: list[Hl7Segment], local_issuer: str) -> None:
    """Follow a change in the hospital's register of patients."""
    if event in _NOT_FOLLOWED:
        note_unread(
            session, SOURCE, {UnreadTest(f"ADT^{event}", "", "", "hepacs does not follow this event"): 1}
        )
        return
    named, pairs = [], []
    for each in segments:
        if each.name == "PID":
            named.append(patient_of(each, local_issuer))
        elif each.name == "MRG" and named and event not in (_UNLINK, *_UPDATES):
            patient_id, issuer = identifier_in(each, 1, named[-1].issuer or local_issuer)
            pairs.append((named[-1], PatientIdentity(patient_id, issuer or named[-1].issuer)))
    if event in _UPDATES:
        for patient in named:
            clinical.correct_identity(session, patient, local_issuer)
    elif event == _UNLINK:
        if len(named) != 2:
            raise InputError("an A37 needs two PID segments")
        merging.unlink_patients(session, named[0], named[1], local_issuer)
    elif not pairs:
        raise InputError("a merge or a change of ID needs a PID segment and, after it, an MRG segment")
    follow = merging.merge_patients if event in _MERGES else merging.change_identifier
    for new, old in pairs:
        follow(session, new, old, local_issuer)
