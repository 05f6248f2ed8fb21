import datetime as dt
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import func, select

from hepacs.clinical.identity import PatientIdentity
from hepacs.clinical.observation import ClinicalRow, Observation, ResultStatus, Versions
from hepacs.domain.errors import FieldErrors, InputError, NeedsReview
from hepacs.settings import Clinical, Settings
from hepacs.store import clinical
from hepacs.store.clinical.merging import unmerge_patient
from hepacs.store.clinical.tables import Patient, StoredObservation
from hepacs.store.database import Database
from tests.support.hospital import SCAN_DATE, add_scan, reissues
from tests.support.site import hepacs

BORN = dt.date(1960, 3, 15)
A, B, C = (PatientIdentity(name) for name in ("007", "008", "009"))
MORNING = dt.datetime(2024, 3, 13, 8)


@pytest.fixture
def database(tmp_path, database_url):
    database = Database(Settings(data_dir=tmp_path, database_url=database_url))
    yield database
    database.engine.dispose()


def inr(value, status="final", taken=MORNING, **more):
    return Observation("inr", value, "lab", taken=taken, status=ResultStatus(status), **more)


def store(database, patient, *observations, **options):
    with database.write() as session:
        return clinical.store_rows(
            session, [ClinicalRow(patient, [each], "row") for each in observations], **options
        )


def record(database, patient, day=SCAN_DATE, local_issuer=""):
    with database.read() as session:
        return clinical.stored_record(session, patient, day, Clinical(local_issuer=local_issuer))


def test_one_reissue_for_a_batch_and_none_for_the_same_again(database):
    add_scan(database, "007")
    add_scan(database, "7")
    batch = [inr(1.0, "preliminary"), inr(1.1, "preliminary"), replace(inr(40.0), variable="albumin")]
    assert store(database, A, *batch).values == 2
    assert store(database, A, *batch).patients == 0
    assert store(database, A, inr(1.1)).patients == 0
    assert reissues(database) == {"007": 1, "7": 0}
    store(database, A, inr(1.1, comparator=">"))
    assert reissues(database) == {"007": 2, "7": 0}
    assert record(database, A).values["inr"].comparator == ">"


def test_corrections_and_cancellations(database):
    earlier, moved = MORNING - dt.timedelta(days=5), MORNING - dt.timedelta(days=2)
    original = inr(3.1, reference="order 2")
    steps = [
        (inr(1.0, taken=earlier, reference="order 1"), 1.0),
        (original, 3.1),
        (inr(2.0, "preliminary", reference="order 2"), 3.1),
        (inr(None, "cancelled", reference="a duplicate order"), 3.1),
        (inr(1.3, "corrected", moved, reference="order 2"), 1.3),
        (original, 1.3),
        (inr(None, "cancelled", None, reference="order 2"), 1.0),
        (original, 1.0),
        (inr(1.3, "corrected", moved, reference="order 2"), 1.0),
    ]
    for observation, expected in steps:
        assert store(database, A, observation).faults == []
        assert record(database, A).number("inr") == expected
    with database.read() as session:
        replaced = select(StoredObservation.number).where(StoredObservation.replaced_at.is_not(None))
        assert sorted(session.scalars(replaced)) == [1.3, 3.1]


_DAYS = st.sampled_from([MORNING + dt.timedelta(hours=hours) for hours in (-48, -24, 0, 3)])
_REFERENCES, _STATUSES = (
    st.sampled_from(["", "a", "b"]),
    st.sampled_from(["preliminary", "final", "corrected"]),
)
_REPORTS = st.builds(inr, st.sampled_from([1.0, 2.0]), _STATUSES, _DAYS, reference=_REFERENCES) | st.builds(
    inr, st.none(), st.just("cancelled"), _DAYS | st.none(), reference=_REFERENCES
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(st.lists(_REPORTS, min_size=3, max_size=8))
def test_results_stored_one_by_one_end_as_if_the_whole_history_were_read(database, reports):
    patient, versions = PatientIdentity(uuid.uuid4().hex), Versions()
    for report in reports:
        versions.add(report)
        assert store(database, patient, report).faults == []
    with database.read() as session:
        assert set(clinical.observations_of_patient(session, patient)) == set(versions.newest)


def test_rows_that_are_refused(database):
    known = replace(A, birth_date=BORN, sex="male")
    store(database, known, inr(1.0))
    for patient, observation, cause in [
        (PatientIdentity(""), inr(2.0), "the patient ID is empty"),
        (PatientIdentity("a\0b"), inr(2.0), "printable"),
        (A, inr(2.0, taken=None), "INR needs a date"),
        (A, inr(2.0, taken=dt.datetime(2124, 3, 13)), "in the future"),
        (replace(A, sex="female"), inr(2.0), "another sex is on record"),
    ]:
        assert cause in store(database, patient, observation).faults[0]
    assert record(database, A).number("inr") == 1.0
    with pytest.raises(NeedsReview, match="birth date"):
        record(database, replace(A, birth_date=dt.date(1961, 3, 15)))
    store(database, replace(A, sex="female"), inr(1.0), correct_identity=True)
    assert (record(database, A).text("sex"), record(database, A).number("age")) == ("female", 63)


def test_issuers(database):
    store(database, PatientIdentity("007", "HERE", BORN), inr(1.0))
    store(database, PatientIdentity("008"), inr(2.0))
    assert record(database, PatientIdentity("007", "THERE", BORN)).number("inr") is None
    assert record(database, replace(A, birth_date=BORN)).number("inr") == 1.0
    assert "clinical.local_issuer" in record(database, A).unused["inr"]
    assert record(database, A, local_issuer="HERE").number("inr") == 1.0
    assert record(database, replace(A, birth_date=BORN), local_issuer="THERE").number("inr") is None
    assert record(database, replace(B, issuer="HERE"), local_issuer="HERE").number("inr") == 2.0
    assert record(database, replace(B, issuer="THERE"), local_issuer="HERE").number("inr") is None
    with pytest.raises(NeedsReview):
        record(database, replace(A, birth_date=dt.date(1961, 3, 15)))


def test_merges_and_erasure(database):
    for patient in (A, B, C):
        add_scan(database, patient.patient_id)
    store(database, A, inr(1.0, reference="order"))
    store(database, PatientIdentity("other"), inr(4.0))
    for survivor, retired in [(B, A), (B, A), (C, B), (A, C)]:
        with database.write() as session:
            clinical.merge_patients(session, survivor, retired)
    assert reissues(database) == {"007": 3, "008": 2, "009": 1}
    store(database, B, inr(1.2, "corrected", reference="order"))
    assert [record(database, each).number("inr") for each in (A, B, C)] == [1.2] * 3
    assert reissues(database) == {"007": 4, "008": 3, "009": 2}
    with database.write() as session:
        assert clinical.erase_patient(session, B) == 2
    with database.read() as session:
        assert session.scalars(select(Patient.patient_id)).all() == ["other"]
        assert session.scalar(select(func.count(StoredObservation.id))) == 1


def test_undoing_a_merge_also_frees_those_merged_before_it(database):
    for patient, name in ((A, "inr"), (B, "afp"), (C, "cea")):
        add_scan(database, patient.patient_id)
        store(database, patient, replace(inr(2.0), variable=name))
    with database.write() as session:
        clinical.merge_patients(session, B, A)
        clinical.merge_patients(session, C, B)
    before = reissues(database)
    with database.write() as session:
        with pytest.raises(InputError, match="not merged"):
            unmerge_patient(session, C)
        assert unmerge_patient(session, B) == 0
    assert [set(record(database, each).values) for each in (A, B, C)] == [{"inr", "afp"}] * 2 + [{"cea"}]
    assert all(count > before[name] for name, count in reissues(database).items())


def test_a_typed_sex_can_be_corrected_where_the_scan_has_none(database):
    store(database, A, inr(1.0))
    for sex in ("male", "female"):
        with database.write() as session:
            clinical.record_typed(session, A, {"sex": sex}, "Dr Lee")
        assert record(database, A).text("sex") == sex


@pytest.mark.parametrize(
    ("earlier", "entries", "cause"),
    [
        ({}, {"operation_date": "1950-01-01"}, "before the patient's birth"),
        ({}, {"operation_date": "2124-01-01"}, "in the future"),
        ({"death_date": "2024-06-01"}, {"follow_up_date": "2024-07-01"}, "death is before the date of last"),
        ({"operation_date": "2024-06-01"}, {"recurrence_date": "2024-05-01"}, "before the date of operation"),
        ({}, {"death": "no", "death_date": "2024-06-01"}, "death is recorded as no"),
        ({"recurrence_date": "2024-06-01"}, {"recurrence": "no"}, "recurrence is recorded as no"),
    ],
)
def test_a_follow_up_that_contradicts_itself_is_refused(database, earlier, entries, cause):
    patient = replace(A, birth_date=BORN)
    with database.write() as session:
        clinical.record_typed(session, patient, earlier, "Dr Lee")
        with pytest.raises(FieldErrors) as raised:
            clinical.record_typed(session, patient, entries, "Dr Lee")
        assert set(clinical.stored_follow_up(session, patient, "").values) == set(earlier)
    assert {name for name, fault in raised.value.faults.items() if cause in fault} == set(entries)


def test_typed_values(database):
    def enter(entries, **dates):
        with database.write() as session:
            return clinical.record_typed(session, A, entries, "Dr Lee", **dates)

    store(database, A, replace(inr(True, taken=None), variable="hcc"), replace(inr(True), variable="capsule"))
    entries = {"hcc": "no", "capsule": "no", "expected_margin": "8 mm", "albumin": "3,5 g/dL", "afp": " "}
    assert enter(entries, scan_date=SCAN_DATE, date=SCAN_DATE)
    assert not enter(entries, scan_date=SCAN_DATE, date=SCAN_DATE)
    found = {name: (each.value, each.source) for name, each in record(database, A).values.items()}
    typed = {"hcc": False, "capsule": False, "expected_margin": 0.8, "albumin": 35}
    assert found == {name: (value, "entered by Dr Lee") for name, value in typed.items()}
    with pytest.raises(FieldErrors) as raised:
        enter({"cirrhosis": "yes", "albumin": "400", "inr": "1", "colour": "red"})
    assert set(raised.value.faults) == {"albumin", "inr", "colour"}
    assert record(database, A).flag("cirrhosis") is None
    assert enter({"expected_margin": None}, scan_date=SCAN_DATE)
    assert record(database, A).number("expected_margin") is None
    assert enter({"expected_margin": "1.2"}, scan_date=SCAN_DATE)
    assert record(database, A).number("expected_margin") == 1.2
    with pytest.raises(InputError, match="name of the person"), database.write() as session:
        clinical.record_typed(session, A, {"hcc": "yes"}, " ")


def test_writers_at_the_same_time_store_a_result_once(database):
    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(lambda _: store(database, A, inr(1.0)).values, range(6))) == 1


def test_the_commands(tmp_path):
    def run(*arguments, **options):
        return hepacs("clinical", *arguments, cwd=tmp_path, **options)

    (tmp_path / "labs.csv").write_text(
        "id;date;albumin [g/dL];TBIL (umol/L);ward;sex\n007;;4,0;15;B;F\n008;;40;15;B;M\n"
    )
    assert (
        'row 3, column "albumin [g/dL]"' in run("import", "labs.csv", "--date", "2024-03-13", status=2).stderr
    )
    done = json.loads(run("import", "labs.csv", "--date", "2024-03-13", "--skip-bad-rows", "--json").stdout)
    assert (done["rows"], done["values_changed"], len(done["refused"])) == (1, 2, 1)
    assert done["ignored"] == ["ward"]
    shown = run("show", "007", "--scan-date", "2024-03-14").stdout
    assert "-2.62" in shown and "patient record" in shown and "DICOM" not in shown
    (tmp_path / "long.csv").write_text("id,date,code,test,value\n007,2024-03-13,X9,Eiweiss,40\n")
    run("import", "long.csv")
    assert [each["code"] for each in json.loads(run("codes", "--json").stdout)] == ["X9"]
    assert "not merged" in run("unmerge", "007", status=2).stderr
    assert "Leading zeros" in run("show", "7", status=2).stderr
