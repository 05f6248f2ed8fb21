import datetime as dt
import socket

import hl7
import pytest
from hl7.client import MLLPClient
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hepacs.clinical.identity import PatientIdentity
from hepacs.clinical.observation import ClinicalRow, Observation
from hepacs.domain.errors import HepacsError, NeedsReview
from hepacs.settings import Clinical, Settings
from hepacs.store import clinical
from hepacs.store.clinical.unread_codes import unread_codes
from hepacs.store.database import Database, DatabaseUnavailable
from hepacs_service.hl7 import listener
from hepacs_service.hl7.listener import listening
from hepacs_service.hl7.mllp import FrameReader, framed
from hepacs_service.hl7.receiving import receive
from tests.support.hospital import SCAN_DATE, add_scan, reissues
from tests.support.servers import free_port, wait_for

PID = "PID|1||123-45^^^GOV^SS~007^^^HERE^MR||Doe^Jane||19600315|F"
OBR = "OBR|1||LAB1|24325-3^Liver panel^LN|||20240313080000"
ALBUMIN = "OBX|1|NM|1751-7^Albumin^LN||4.1|g/dL|||||F"


def message(*segments, kind="ORU^R01", tail="P|2.5.1"):
    return "\r".join([f"MSH|^~\\&|LIS|LAB|HEPACS||20240313090000||{kind}|M1|{tail}", *segments, ""])


class Lab:
    def __init__(self, folder):
        hl7_settings = {"port": free_port(), "max_message_mb": 1, "max_connections": 4}
        codes = {"L77": "icg_r15", "TB": ""}
        self.settings = Settings(
            data_dir=folder, hl7=hl7_settings, clinical={"codes": codes, "blood_specimens": ["Gold top"]}
        )
        self.database, self.address = Database(self.settings), ("127.0.0.1", hl7_settings["port"])

    def send(self, text, encoding="utf-8"):
        """Through python-hl7's client, so that our framing and our answers meet another implementation."""
        with MLLPClient(*self.address) as client:
            self.answer = hl7.parse(
                client.send_message(text.encode(encoding)).strip(b"\x0b\x1c\r").decode("latin-1")
            )
        return self.answer["MSA.1"]

    def values(self, patient_id="007", **traits):
        with self.database.read() as session:
            patient = PatientIdentity(patient_id, "HERE", **traits)
            record = clinical.stored_record(session, patient, SCAN_DATE, self.settings.clinical)
        found = {name: f"{each.comparator}{each.value}" for name, each in record.values.items()}
        return {name: text for name, text in found.items() if name not in ("age", "sex")}


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    with listening(lab.settings, lab.database):
        yield lab


def test_results_are_stored_before_they_are_acknowledged(lab):
    add_scan(lab.database, "007")
    text = message(
        PID,
        OBR,
        ALBUMIN,
        "OBX|2|SN|A1^AFP^L^1834-1^AFP^LN||>^1210|ng/mL^^UCUM|||||F",
        "OBX|3|ST|CEA^CEA^L||<0,5|µg/L|||||F",
        "OBX|4|NM|777-3^^LN||150|10^9/L|||||F",
        "OBX|5|NM|WBC||5.125|10\\S\\3/uL|||||P",
        "OBX|6|CWE|5196-1^HBsAg^LN||260385009^Negative^SCT||||||F",
        "OBX|7|NM|13955-0^HCV^LN||11.2|S/CO||POS|||F",
        "OBX|8|NM|L77^Green test^L||8.5|%|||||F",
        "OBX|9|ST|TB^Tuberculosis^L||negative||||||F",
        "OBX|10|NM|2955-3^Sodium^LN||120|mmol/L|||||F",
        "OBX|11|NM|6301-6^INR^LN||||||||I",
        "OBX|12|NM|21889-1^Size of a polyp^LN||8|mm|||||F",
        "OBR|2||LAB2|UE^Electrolytes|||20240313080000",
        "OBX|1|NM|NA^Sodium^L||110|mmol/L|||||F",
        "SPM|1|||UR^Urine",
        tail="P|2.5.1||||||8859/1",
    )
    assert (lab.send(text, "latin-1"), lab.answer["MSA.2"], lab.answer["MSH.5"]) == ("AA", "M1", "LIS")
    assert lab.values() == {
        "albumin": "41.0",
        "afp": ">1210.0",
        "cea": "<0.5",
        "platelets": "150.0",
        "wbc": "5.125",
        "hepatitis_b": "False",
        "hepatitis_c": "True",
        "icg_r15": "8.5",
    }
    assert lab.send(text, "latin-1") == "AA"
    assert reissues(lab.database) == {"007": 1}


@pytest.mark.parametrize(
    ("amendment", "code", "expected"),
    [
        ([OBR, "OBX|1|NM|1751-7||3.1|g/dL|||||C"], "AA", {"albumin": "31.0"}),
        ([OBR, 'OBX|1|NM|1751-7||""||||||D'], "AA", {}),
        ([OBR, "OBX|1|NM|1751-7||4.1|g/dL|||||W"], "AA", {}),
        ([OBR, "OBX|1|ST|1751-7||see comment|g/dL|||||C"], "AE", {}),
        (["ORC|CA", "OBR|1||LAB1"], "AA", {}),
        (["OBR|1||LAB1" + "|" * 22 + "X"], "AA", {}),
        (["ORC|CA|P9|LAB1"], "AA", {}),
        (["ORC|CA", "OBR|1||LAB9"], "AA", {"albumin": "41.0"}),
    ],
)
def test_an_amendment_replaces_the_result_even_if_that_comes_again(lab, amendment, code, expected):
    original = message(PID, OBR, ALBUMIN)
    assert [lab.send(each) for each in (original, message(PID, *amendment), original)] == ["AA", code, "AA"]
    assert lab.values() == expected


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ("A\\X2D\\7", "A-7"),
        ("\\XC3A9\\\\T\\\\H\\7\\N\\", "é&7"),
        ("12\\3", "12\\3"),
        ("1\\.sp99\\", "1\\.sp99\\"),
    ],
)
def test_escape_sequences_are_decoded_and_a_stray_backslash_loses_nothing(lab, caplog, sent, meant):
    assert lab.send(message(f"PID|1||{sent}^^^HERE", OBR, ALBUMIN.replace("1751-7", "1751\\X2D\\7"))) == "AA"
    assert lab.values(meant) == {"albumin": "41.0"}
    assert sent not in caplog.text


def test_a_bad_value_is_named_and_costs_no_other(lab, caplog):
    bad = ["OBX|2|NM|1975-2||1.1||||||F", "OBX|3|NM|6301-6||110||||||F"]
    assert lab.send(message(PID, OBR, ALBUMIN, *bad)) == "AE"
    assert "OBX 2 (Total bilirubin): Total bilirubin needs its unit" in lab.answer["ERR1.8"]
    assert "OBX 3 (INR): 110 is not possible" in lab.answer["ERR2.8"]
    assert lab.values() == {"albumin": "41.0"}
    assert "AE" in caplog.text and not any(word in caplog.text for word in ("007", "Doe", "1960"))


@pytest.mark.parametrize(
    ("text", "code", "cause"),
    [
        ("hello", "AE", "MSH"),
        (message(OBR, ALBUMIN), "AE", "no PID"),
        (message("PID|1||^^^HERE", OBR, ALBUMIN), "AE", "no patient ID"),
        (message(PID, "OBR|1||LAB1", ALBUMIN), "AE", "needs a date"),
        (message(PID, "OBR|1||LAB1||||2024", ALBUMIN), "AE", "OBR-7"),
        (message(PID, OBR, ALBUMIN, tail="T|2.5.1"), "AR", "MSH-11"),
        (message(PID, kind="SIU^S12"), "AR", "ORU, OUL"),
        (message(PID, kind="ADT^A40"), "AE", "MRG"),
        (message(PID, OBR, ALBUMIN, *["NTE"] * 20_000), "AE", "segments"),
        (message(PID, OBR, ALBUMIN, "NTE|" + "x" * 2**21), "AR", "over 1 MiB"),
        (message(PID, OBR, ALBUMIN, "NTE|" + "^" * 500_000), "AE", "delimiters"),
    ],
    ids=range(11),
)
def test_refusals(lab, text, code, cause):
    assert lab.send(text) == code
    assert cause in lab.answer["ERR.8"]
    assert lab.values() == {}


def test_nothing_is_accepted_while_the_database_is_down(lab, monkeypatch):
    def down():
        raise DatabaseUnavailable("down")

    enhanced = message(PID, OBR, ALBUMIN, tail="P|2.5.1|||AL|NE")
    with monkeypatch.context() as patch:
        patch.setattr(lab.database, "write", down)
        assert (lab.send(message(PID, OBR, ALBUMIN)), lab.send(enhanced)) == ("AR", "CE")
    assert lab.send(enhanced) == "CA"


def test_merges_and_corrected_birth_dates(lab):
    other = "PID|1||008^^^HERE^MR||||19600316|F"
    lab.send(message(PID, OBR, ALBUMIN))
    assert lab.send(message(other.replace("008", "007"), OBR, ALBUMIN)) == "AE"
    merge = message("EVN|A40", other, "MRG|007", kind="ADT^A40")
    assert (lab.send(merge), lab.values("008")) == ("AE", {})
    assert "differ in birth date" in lab.answer["ERR.8"]
    assert lab.send(message(other.replace("008", "007"), kind="ADT^A08")) == "AA"
    assert lab.send(merge) == "AA"
    assert lab.values("008") == lab.values("007") == {"albumin": "41.0"}
    with pytest.raises(NeedsReview):
        lab.values("008", birth_date=dt.date(1960, 3, 15))
    assert lab.send(message(other.replace("0316", "0315"), kind="ADT^A08")) == "AA"
    assert lab.values("008", birth_date=dt.date(1960, 3, 15)) == {"albumin": "41.0"}
    assert lab.send(message(PID, kind="ADT^A01")) == "AA"


def test_framing_and_other_delimiters(lab):
    second = message(PID, OBR, "OBX|1|NM|6301-6^INR||1.1").translate(str.maketrans("|^\r", "#@\n"))
    stream = b"noise\x0bMSH|given up" + framed(message(PID, OBR, ALBUMIN).encode()) + framed(second.encode())
    with socket.create_connection(lab.address) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for start in range(0, len(stream), 7):
            connection.sendall(stream[start : start + 7])
        reader = FrameReader(connection, 4096)
        assert [b"MSA|AA|M1" in reader.read(60, 60) for _ in range(2)] == [True, True]
    assert lab.values() == {"albumin": "41.0", "inr": "1.1"}


def test_limits_on_connections(lab, monkeypatch):
    monkeypatch.setattr(listener, "MESSAGE_SECONDS", 0.05)
    connections = [socket.create_connection(lab.address, 60) for _ in range(5)]
    assert connections[4].recv(1) == b""
    connections[0].sendall(b"\x0bMSH|never ends")
    assert connections[0].recv(1) == b""
    monkeypatch.undo()
    assert wait_for(lambda: lab.send(message(PID, OBR, ALBUMIN)), "a free connection") == "AA"
    for connection in connections:
        connection.close()


def test_only_listed_addresses_may_send(tmp_path):
    allowing = Settings(data_dir=tmp_path, hl7={"allow_from": ["192.0.2.0/28"]})
    assert (allowing.hl7.host, allowing.hl7.port) == ("127.0.0.1", None)
    with listener._Server(("127.0.0.1", 0), allowing, None) as server:
        verdicts = [
            server.verify_request(object(), (each, 1))
            for each in ("192.0.2.9", "::ffff:192.0.2.9", "192.0.2.99", "127.0.0.1", "::1")
        ]
    assert verdicts == [True, True, False, False, False]


def test_a_port_in_use_is_named_and_an_idle_sender_does_not_hold_up_the_end(tmp_path):
    lab = Lab(tmp_path)
    with listening(lab.settings, lab.database):
        idle = socket.create_connection(lab.address, 60)
        assert lab.send(message(PID, kind="ADT^A01")) == "AA"
        with pytest.raises(HepacsError, match="cannot listen for HL7"), listening(lab.settings, lab.database):
            pass
    with idle:
        assert idle.recv(1) == b""


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(
    st.integers(0, 230),
    st.integers(0, 9),
    st.binary(max_size=4) | st.sampled_from([b"|", b"^", b"~", b"\r", b"\\"]),
)
def test_a_damaged_message_never_causes_an_internal_error(lab, start, length, damage):
    data = message(PID, OBR, ALBUMIN).encode()
    reply = receive(data[:start] + damage + data[start + length :], lab.settings, lab.database)
    assert b"\rMSA|" in reply and b"an internal error" not in reply


def adt(event, *segments):
    return message(*segments, kind=f"ADT^{event}")


NEW_PID = PID.replace("007", "008")


def test_a_merge_is_refused_where_only_a_scan_shows_another_person(lab):
    add_scan(lab.database, "200", birth_date="19800101", sex="F")
    lab.send(message("PID|1||200^^^HERE", OBR, ALBUMIN))
    assert lab.send(adt("A40", PID, "MRG|200")) == "AE"
    assert lab.values() == {}


@pytest.mark.parametrize("retired", ["007^^^^SS", "007^^^HERE^AN", "007^^^^NI"])
def test_another_kind_of_number_merges_nobody(lab, retired):
    lab.send(message(PID, OBR, ALBUMIN))
    assert lab.send(adt("A40", NEW_PID, f"MRG|{retired}")) == "AE"
    assert lab.values("008") == {}


def test_a_changed_id_leaves_nothing_under_the_old_one(lab):
    lab.send(message(PID, OBR, ALBUMIN))
    assert [lab.send(adt("A47", NEW_PID, "MRG|007")) for _ in range(2)] == ["AA", "AA"]
    assert (lab.values("008"), lab.values("007")) == ({"albumin": "41.0"}, {})
    assert lab.send(message("PID|1||007^^^HERE||||19900101|M", OBR, "OBX|1|NM|6301-6||1.1")) == "AA"
    assert (lab.values("008"), lab.values("007")) == ({"albumin": "41.0"}, {"inr": "1.1"})


@pytest.mark.parametrize("named", [(PID, NEW_PID), (NEW_PID, PID)])
def test_unlinking_gives_each_their_own_values_back(lab, named):
    lab.send(message(PID, OBR, ALBUMIN))
    lab.send(adt("A40", NEW_PID, "MRG|007"))
    lab.send(message(NEW_PID, OBR, "OBX|1|NM|6301-6||1.1"))
    assert lab.values() == {"albumin": "41.0", "inr": "1.1"}
    assert [lab.send(adt("A37", *named)) for _ in range(2)] == ["AA", "AA"]
    assert (lab.values("007"), lab.values("008")) == ({"albumin": "41.0"}, {"inr": "1.1"})


@pytest.mark.parametrize("issuer", ["", "here", "HERE"])
@pytest.mark.parametrize("merged", [False, True])
def test_a_withdrawal_finds_an_imported_value(lab, issuer, merged):
    patient = PatientIdentity("007", issuer)
    imported = Observation("albumin", 41.0, "table", taken=dt.datetime(2024, 3, 13))
    with lab.database.write() as session:
        clinical.store_rows(session, [ClinicalRow(patient, [imported])])
    if merged:
        assert lab.send(adt("A40", NEW_PID, "MRG|007")) == "AA"
    assert lab.send(message(NEW_PID if merged else PID, OBR, ALBUMIN[:-1] + "W")) == "AA"
    with lab.database.read() as session:
        assert (
            clinical.stored_record(session, patient, SCAN_DATE, lab.settings.clinical).number("albumin")
            is None
        )


def test_a_correction_follows_a_deletion(lab):
    first, second = (f"OBX|1|NM|1751-7||{value}|g/dL|||||C" for value in (3.1, 3.3))
    deletion = ALBUMIN[:-1] + "D"
    for result, expected in [
        (ALBUMIN, "41.0"),
        (deletion, None),
        (first, "31.0"),
        (deletion, None),
        (first, None),
        (second, "33.0"),
    ]:
        assert lab.send(message(PID, OBR, result)) == "AA"
        assert lab.values().get("albumin") == expected


@pytest.mark.parametrize(
    ("kind", "segments", "remains"),
    [
        ("ORM^O01", ["ORC|CA|P1"], False),
        ("ORM^O01", ["ORC|OC||LAB1", "OBR|1||LAB1", "OBX|1|NM|29463-7||70|kg"], False),
        ("OML^O21", ["ORC|NW|P2", "OBR|1|P2", "ORC|CA|P1", "OBR|2|P1"], False),
        ("ORM^O01", ["ORC|CA|P1|LAB2"], True),
        ("ORM^O01", ["ORC|CA|LAB1"], True),
        ("ORM^O01", ["ORC|NW|P1", OBR, "OBX|1|NM|29463-7||70|kg"], True),
    ],
)
def test_an_order_is_cancelled_by_either_of_its_numbers(lab, kind, segments, remains):
    lab.send(message(PID, OBR.replace("||LAB1", "|P1|LAB1"), ALBUMIN))
    assert lab.send(message(PID, *segments, kind=kind)) == "AA"
    assert lab.values() == ({"albumin": "41.0"} if remains else {})


def test_in_an_oul_the_specimen_comes_before_its_orders(lab):
    serum = ["SPM|1|||SER", OBR, "ORC|SC", ALBUMIN, "OBR|2||LAB2||||20240313", "ORC|OC", "OBX|1|NM|6301-6||9"]
    ascites = ["SPM|2|||PRT", "OBR|3||LAB3||||20240314", "OBX|1|NM|ALB||12|g/L"]
    assert lab.send(message(PID, *serum, *ascites, kind="OUL^R22")) == "AA"
    assert lab.values() == {"albumin": "41.0"}


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ("NM|61151-7||2.7|g/dL", {"albumin": "27.0"}),
        ("NM|34714-6||2.4", {"inr": "2.4"}),
        *((f"NM|{code}||100|[IU]/mL", {"afp": "121.0"}) for code in ("19176-7", "53961-9")),
        ("NM|1743-4||50|U/L", {"alt": "50.0"}),
        ("NM|30239-8||50|U/L", {"ast": "50.0"}),
        ("ST|16128-1||Reactive", {"hepatitis_c": "True"}),
        ("NM|63557-3||250|IU/mL", {"hepatitis_b": "True"}),
        ("SN|58452-4||<^0.05|IU/mL", {"hepatitis_b": "False"}),
        ("NM|5196-1||0.4|COI", {"hepatitis_b": "False"}),
        ("NM|5196-1||1200|||A", {"hepatitis_b": "True"}),
        ("NM|5196-1||1", None),
    ],
)
def test_other_codes_for_the_same_tests(lab, result, expected):
    assert (lab.send(message(PID, OBR, f"OBX|1|{result}")), lab.values()) == (
        "AA" if expected else "AE",
        expected or {},
    )


@pytest.mark.parametrize(
    ("test", "specimen", "is_blood"),
    [
        *(
            ("ALB^Albumin", each, True)
            for each in ("", "SER", "119364003^^SCT", "X1^EDTA-Plasma", "X2^Gold top")
        ),
        *(
            ("ALB^Albumin", each, False)
            for each in ("PRT", "309201001^^SCT", "^Aszites", "X3", "^Cord blood")
        ),
        ("1751-7", "PRT", False),
        ("ALB^Albumin im Serum", "", True),
        ("ALB^Albumin (Douglas)", "", False),
    ],
)
def test_only_blood_is_taken_and_the_rest_is_listed(lab, test, specimen, is_blood):
    assert lab.send(message(PID, OBR, f"OBX|1|NM|{test}||12|g/L", f"SPM|1|||{specimen}")) == "AA"
    with lab.database.read() as session:
        listed = [each.reason for each in unread_codes(session, lab.settings.clinical)]
    assert (lab.values(), listed) == (
        ({"albumin": "12.0"}, []) if is_blood else ({}, ["the specimen is not known to be blood"])
    )


def test_unknown_codes_are_counted_until_the_settings_name_them(lab):
    for _ in range(2):
        lab.send(message(PID, OBR, "OBX|1|NM|X9^Eiweiss^L||40|g/L", "OBX|2|ST|TB||negative"))
    with lab.database.read() as session:
        found = unread_codes(session, lab.settings.clinical)
        assert [(each.source, each.code, each.name, each.times) for each in found] == [
            ("HL7", "X9", "Eiweiss", 2)
        ]
        assert unread_codes(session, Clinical(codes={"X9": "albumin"})) == []
