import base64
from dataclasses import replace

import hl7
import pytest
from hl7apy.parser import parse_message

from hepacs.clinical.vocabulary import VARIABLES
from hepacs.domain.errors import HepacsError, InputError
from hepacs.settings import Clinical, Settings
from hepacs_service.delivery.destination import BrokenOff, Refusal, Unreachable
from hepacs_service.hl7.message import segments_of
from hepacs_service.hl7.report import send_oru
from hepacs_service.hl7.results import results_in
from hepacs_service.outgoing import short_id
from tests.support.hospital import Hl7Receiver
from tests.support.outgoing import LATER, MESSAGE, PATIENT
from tests.support.results import EVERYTHING


def send(receiver, message=MESSAGE):
    send_oru(Settings(hl7={"send_to": {"host": "127.0.0.1", "port": receiver.port}}), message)
    return hl7.parse(receiver.messages[-1])


def results(message):
    return {str(each[3][0][0]): each for each in message.segments("OBX")}


def test_a_report_is_a_valid_oru_and_the_same_on_a_retry():
    with Hl7Receiver() as receiver:
        sent, _ = send(receiver), send(receiver)
    assert receiver.messages[0] == receiver.messages[1]
    assert parse_message(receiver.messages[0]).validate()
    header = [sent[key] for key in ("MSH.10", "PID.3", "PID.5", "PID.5.1.5", "PID.7", "OBR.18", "OBR.25")]
    assert header == ["message-1", "007", "Müller", "Dr", "19600315", "ACC1", "P"]
    found = results(sent)
    assert [str(found["recommendation"][5][0][index]) for index in (0, 2)] == ["provisional_AR", "99HEPACS"]
    figures = [str(found[code][5]) for code in ("OS_36m", "OS_36m_lower", "OS_36m_upper", "liver_volume")]
    assert figures == ["70", "60", "80", "1480.2"]
    assert str(found["summary"][5]).startswith("If this lesion is HCC")
    assert base64.b64decode(str(found["report"][5][0][4])) == MESSAGE.pdf
    assert {str(each[11]) for each in found.values()} == {"P"}
    # An interface engine may route our own report back to us.
    assert results_in(segments_of(receiver.messages[0].encode()), Clinical()).rows == []


def test_signing_and_retracting():
    with Hl7Receiver("CA") as receiver:
        signed = send(receiver, replace(MESSAGE, signed_by="Dr Lee", signed_at=LATER))
        retracted = send(receiver, replace(MESSAGE, retracted_at=LATER, message_id=short_id("x" * 36)))
    assert all(parse_message(text).validate() for text in receiver.messages)
    assert (signed["OBR.25"], signed["OBX.11"], signed["OBR.32.1.1.2"]) == ("F", "F", "Dr Lee")
    assert (retracted["OBR.25"], retracted["OBX.11"], len(retracted["MSH.10"])) == ("X", "W", 20)
    assert "provisional" not in receiver.messages[1].lower() and "Base64" not in receiver.messages[1]


def test_text_stays_text():
    awkward = "a|b^c~d\\e&f"
    message = replace(MESSAGE, patient=replace(PATIENT, patient_id=awkward), accession_number="1\rOBX|9\x1c")
    with Hl7Receiver() as receiver:
        sent, plain = send(receiver, message), send(receiver)
    assert (sent["PID.3"], sent["OBR.18"], len(sent)) == (awkward, "1 OBX|9 ", len(plain))


@pytest.mark.parametrize(
    ("behaviour", "failure"),
    [
        ({"code": "AE"}, Refusal),
        ({"code": "AR"}, Refusal),
        ({"control_id": "other"}, HepacsError),
        ({"code": None}, BrokenOff),
    ],
)
def test_only_an_acceptance_of_this_message_counts(behaviour, failure):
    with Hl7Receiver(**behaviour) as receiver, pytest.raises(HepacsError) as raised:
        send(receiver)
    assert raised.type is failure


def test_a_receiver_that_has_stopped_and_a_scan_with_no_patient():
    with Hl7Receiver() as receiver:
        pass
    with pytest.raises(Unreachable, match="cannot be reached"):
        send(receiver)
    with pytest.raises(InputError, match="no patient ID"):
        replace(MESSAGE, patient=replace(PATIENT, patient_id=""))


def test_all_of_the_document_goes_out_but_nothing_that_would_come_back_as_a_readers_finding():
    source = MESSAGE.result.source.model_copy(update={"phase": "late arterial", "phase_checked": False})
    result = MESSAGE.result.model_copy(update=dict(EVERYTHING) | {"source": source})
    with Hl7Receiver() as receiver:
        found = results(send(receiver, replace(MESSAGE, result=result)))
    assert parse_message(receiver.messages[0]).validate()
    values = [
        str(found[code][5]) for code in ("phase", "score.albi", "microvascular_invasion.probability_upper")
    ]
    assert values == ["late arterial", "-2.6431", "45"]
    assert str(found["phase_checked"][5]).startswith("no^")
    assert not found.keys() & VARIABLES.keys()
