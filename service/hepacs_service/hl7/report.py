"""A result as an ORU^R01 message of version 2.5.1."""

import base64
import socket
from collections.abc import Iterator

from hepacs.domain import codes
from hepacs.domain.errors import HepacsError, InputError
from hepacs.report.document import Part, Quantity, Statement
from hepacs.settings import Settings
from hepacs.settings.clinical import Hl7Receiver
from hepacs.system.logs import describe
from hepacs_service.delivery.destination import BrokenOff, Refusal, Unreachable
from hepacs_service.hl7.message import components, joined, segment, segments_of, time_stamp
from hepacs_service.hl7.mllp import FrameReader, TooLarge, framed
from hepacs_service.outgoing import Outgoing, State, flattened

ANSWER_SECONDS = 60
# OBR-25 and OBX-11.
_STATUSES = {State.PRELIMINARY: ("P", "P"), State.SIGNED: ("F", "F"), State.RETRACTED: ("X", "W")}


def send_oru(settings: Settings, message: Outgoing) -> None:
    """Send to `hl7.send_to`, and return once that has accepted. Every attempt sends the same bytes.

    Raises Unreachable if nothing went out, BrokenOff if no answer came, and Refusal if the answer was no.
    """
    receiver = settings.hl7.send_to
    assert receiver
    name = f"The HL7 receiver at {receiver.host}:{receiver.port}"
    data = framed(_oru(settings, receiver, message).encode())
    try:
        connection = socket.create_connection((receiver.host, receiver.port), timeout=10)
    except OSError as error:
        raise Unreachable(f"{name} cannot be reached: {_cause(error)}.") from None
    try:
        with connection:
            connection.settimeout(ANSWER_SECONDS)
            connection.sendall(data)
            reply = FrameReader(connection, 2**20).read(ANSWER_SECONDS, ANSWER_SECONDS)
        if reply is None:
            raise BrokenOff(f"{name} closed the connection without an answer.")
        status = next((each for each in segments_of(reply) if each.name == "MSA"), None)
    except OSError as error:
        raise BrokenOff(f"{name} did not answer: {_cause(error)}.") from None
    except (InputError, TooLarge):
        status = None
    if status is None or status.get(2) != message.message_id:
        raise HepacsError(f"{name} did not acknowledge this message by its control ID.")
    # The receiver's own text may name the patient, so only its code is passed on.
    if (code := status.get(1)) not in ("AA", "CA"):
        raise Refusal(f"{name} refused the message with {code[:2]!r}. Its own log has the reason.")


def _oru(settings: Settings, receiver: Hl7Receiver, message: Outgoing) -> str:
    result, patient = message.result, message.patient
    issued, (order_status, result_status) = time_stamp(message.issued_at), _STATUSES[message.state]
    if message.replaces_signed and not message.retracted_at:
        order_status = result_status = "C"  # tables 0123 and 0085: only a correction changes a final result
    header = {3: "HEPACS", 7: issued, 9: "ORU^R01^ORU_R01", 10: message.message_id}
    header |= {11: settings.hl7.processing_id, 12: "2.5.1", 18: "UNICODE UTF-8"}
    header |= {5: components(*receiver.application.split("^")), 6: components(*receiver.facility.split("^"))}
    # DICOM has the prefix of a name before its suffix, and HL7 after it.
    family, given, middle, prefix, suffix = [*patient.name.partition("=")[0].split("^"), *[""] * 4][:5]
    person = {
        1: "1",
        3: components(patient.patient_id, "", "", patient.issuer or settings.clinical.local_issuer, "MR"),
        5: components(family, given, middle, suffix, prefix) or "^^^^^^U",
        7: f"{patient.birth_date:%Y%m%d}" if patient.birth_date else "",
        8: (patient.sex or "")[:1].upper(),
    }
    scanned = result.source.date if result.source else None
    order = {
        1: "1",
        3: components(message.accession_number or message.report_id),
        4: components(*codes.REPORT),
        7: f"{scanned:%Y%m%d}" if scanned else time_stamp(result.created_at),
        18: components(message.accession_number),
        22: issued,
        24: "RAD",
        25: order_status,
        32: "&" + components(message.signed_by) if message.signed_by else "",
    }
    results = list(_results(message))
    if message.pdf and receiver.attach_pdf and not message.retracted_at:
        document = components("", "AP", "PDF", "Base64", base64.b64encode(message.pdf).decode())
        results.append({2: "ED", 3: components(*codes.REPORT), 5: document})
    observations = (
        segment("OBX", {1: str(number), 11: result_status} | each) for number, each in enumerate(results, 1)
    )
    return joined([segment("MSH", header), segment("PID", person), segment("OBR", order), *observations])


def _cause(error: OSError) -> str:
    return "it took too long" if isinstance(error, TimeoutError) else describe(error)


def _results(message: Outgoing) -> Iterator[dict[int, str]]:
    document, version = message.document, message.result.version
    lines = "~".join(map(components, message.text.splitlines()))
    yield {2: "TX", 3: components(*codes.SUMMARY), 5: lines}
    statements = [
        Statement(codes.DISCLAIMER, document.disclaimer),
        Statement(codes.VERSION, Quantity(version, version, "")),
        Statement(codes.Code("110180", "Study Instance UID", "DCM"), message.study_uid),
        *document.context,
        *flattened(document.statements(*Part)),
    ]
    for statement in statements:
        value, unit = statement.value, ""
        if isinstance(value, Quantity):
            kind, text, unit = "NM", components(f"{value.rounded:f}".rstrip("0").rstrip(".")), value.unit
        else:
            kind, text = ("TX", components(value)) if isinstance(value, str) else ("CWE", components(*value))
        if message.retracted_at:
            text, unit = '""', ""  # The null value erases what a receiver holds under this code.
        yield {
            2: kind,
            3: components(*statement.code),
            # It groups an estimate with its interval, and a lesion's volume with its diameter.
            4: components(statement.part),
            5: text,
            6: unit and components(unit, unit, "UCUM"),
        }
