import io
import unicodedata
import warnings

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hepacs.clinical.header import identity_of
from hepacs.domain.errors import InputError
from hepacs.domain.header_text import header_text
from hepacs.domain.identity import is_own_output
from hepacs.domain.result import Result, SeriesVerdict
from hepacs.imaging.files import read_mask
from hepacs_workers.writers import write_notice
from hepacs_workers.writers.header import long_string
from tests.support.reports import balls, case_of, dciodvfy_errors, named, small_case, small_images


def errors_in(written):
    return {path.name: errors for path in written.dicom_files if (errors := dciodvfy_errors(path))}


def test_the_files_of_the_design_pass_dciodvfy(everything):
    names = {
        "seg.dcm",
        "measurements.dcm",
        "decision.dcm",
        "report.dcm",
        "summary.dcm",
        "report.pdf",
        "result.json",
        ".page.json",
    }
    assert {path.name for path in everything.folder.iterdir()} == names
    assert errors_in(everything) == {}
    assert (
        Result.model_validate_json((everything.folder / "result.json").read_bytes()) == everything.case.result
    )


def test_each_has_its_own_series_in_the_source_study(everything, first_day):
    source, result = everything.case.stack.middle.instance.header, everything.case.result
    outputs = [pydicom.dcmread(path) for path in everything.dicom_files]
    for output in outputs:
        for keyword in (
            "StudyInstanceUID",
            "PatientID",
            "PatientName",
            "PatientBirthDate",
            "AccessionNumber",
        ):
            assert output[keyword].value == source[keyword].value
        assert f" v3 {result.created_at.date()}, unverified, research use" in output.SeriesDescription
        assert is_own_output(output)
    everyone = [source, *outputs, *map(pydicom.dcmread, first_day.dicom_files)]
    for keyword in ("SeriesInstanceUID", "SeriesNumber", "SOPInstanceUID"):
        assert len({each[keyword].value for each in everyone}) == 11
    assert everything.read("seg").FrameOfReferenceUID == source.FrameOfReferenceUID
    assert not is_own_output(source)


def test_no_lesion_found_is_a_whole_report(tmp_path):
    written = small_case(tmp_path / "in", draw=lambda geometry: balls(geometry, [])).write(tmp_path / "out")
    assert errors_in(written) == {}
    assert [segment.SegmentLabel for segment in written.read("seg").SegmentSequence] == ["Liver"]
    summaries = [named(written.read(name), "summary")[0].TextValue for name in ("measurements", "decision")]
    for text in (written.page_text, *summaries):
        assert "No lesion found" in text
        assert "does not rule one out" in text
        assert "tumour" not in text.lower()
    assert named(written.read("decision"), "recommendation") == []


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_source_that_breaks_the_standard_gives_valid_files(tmp_path):
    faults = {
        "StudyDate": "2026.01.05",
        "StudyTime": "10:30:00",
        "PatientBirthDate": "00000000",
        "PatientSex": "female",
        "StudyDescription": "x" * 90,
        "IssuerOfPatientID": "NORTH",
    }
    images = small_images(**faults)
    for image in images:
        del image.FrameOfReferenceUID, image.SliceThickness
        image.LossyImageCompression = "01"
    written = small_case(tmp_path / "in", images).write(tmp_path / "out")
    assert errors_in(written) == {}
    seg = written.read("seg")
    assert [seg[keyword].value for keyword in faults] == ["20260105", "103000", "", "F", "x" * 64, "NORTH"]
    assert seg.LossyImageCompression == "01"


def test_identifiers_that_break_the_standard_are_copied_and_reach_no_warning(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        case = small_case(tmp_path / "in", small_images(AccessionNumber="SECRET-0123456789-ABC"))
    with warnings.catch_warnings(record=True, action="always") as caught:
        written = case.write(tmp_path / "out")
    assert [warning for warning in caught if "SECRET" in str(warning.message)] == []
    assert b"SECRET-0123456789-ABC" in (written.folder / "seg.dcm").read_bytes()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "identity",
    [
        {"PatientID": "1234\\05", "AccessionNumber": "A\\1", "IssuerOfPatientID": "x" * 70},
        {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Zoë", "PatientID": "Å1"},
        # The second byte of 乗 is that of a backslash.
        {"SpecificCharacterSet": "GB18030", "PatientName": "Wang^Cheng=王^乗", "PatientID": "乗1"},
        {
            "SpecificCharacterSet": ["", "ISO 2022 IR 87"],
            "PatientName": "Yamada^Tarou=山田^太郎=やまだ^たろう",
        },
        {"PatientID": "", "PatientName": ""},
    ],
)
def test_the_patient_is_named_as_in_the_source(identity, tmp_path):
    case = small_case(tmp_path / "in", small_images(**identity, StudyDescription="CT\\LIVER\n3 PHASE"))
    for output in map(pydicom.dcmread, case.write(tmp_path / "out").dicom_files):
        for keyword in identity.keys() - {"SpecificCharacterSet"}:
            assert header_text(output, keyword) == identity[keyword]
        assert identity_of(output).patient_id == identity.get("PatientID", "P1")
        assert output.StudyDescription == "CT/LIVER 3 PHASE"


@pytest.mark.parametrize("name", ["sparse_ct", "delayed_mr"])
def test_real_headers_give_valid_files(real_series, name, tmp_path):
    def block(geometry):
        labels = np.zeros(geometry.shape, np.uint8)
        labels[20:40, 150:220, 120:200] = 1
        labels[28:34, 170:190, 140:165] = 2
        return labels

    written = case_of(real_series(name), block).write(tmp_path)
    assert errors_in(written) == {}
    geometry = written.case.volume.geometry
    assert np.array_equal(read_mask(tmp_path / "seg.dcm", geometry).labels, block(geometry))


@pytest.mark.parametrize(("status", "words"), [("needs_review", "Needs review"), ("failed", "Failed")])
def test_a_notice_says_why_there_is_no_report(small, status, words, tmp_path):
    header = small.stack.middle.instance.header
    verdict = SeriesVerdict(series_instance_uid="1.2", images=3, chosen=False, reason="portal phase")
    result = Result(status=status, reason="2 slices are missing", series=[verdict] * 30)
    write_notice(result, header, tmp_path)
    notice = pydicom.dcmread(path := tmp_path / "notice.dcm")
    assert dciodvfy_errors(path) == []
    assert (notice.StudyInstanceUID, is_own_output(notice)) == (header.StudyInstanceUID, True)
    assert notice.ImageComments.startswith(words)
    assert "2 slices are missing" in notice.ImageComments
    assert notice.Rows < notice.Columns
    assert notice.pixel_array.min() < 50 < 250 < np.median(notice.pixel_array)


def test_a_notice_needs_only_a_study(tmp_path):
    header = pydicom.Dataset()
    with pytest.raises(InputError, match="Study Instance UID"):
        write_notice(Result(status="failed"), header, tmp_path)
    header.StudyInstanceUID = "1.2.3"
    write_notice(Result(status="failed"), header, tmp_path)
    assert dciodvfy_errors(tmp_path / "notice.dcm") == []


def test_pydicom_writes_each_file_again_to_the_same_bytes(everything):
    for path in everything.dicom_files:
        dataset, again = pydicom.dcmread(path), io.BytesIO()
        assert len(list(dataset.iterall())) > 20  # Decodes them, or pydicom would copy their bytes.
        dataset.save_as(again, enforce_file_format=True)
        assert again.getvalue() == path.read_bytes(), path.name


@given(st.text(max_size=100))
def test_any_text_becomes_one_valid_value(text):
    element = pydicom.DataElement(
        "CodeMeaning", "LO", long_string(text), validation_mode=pydicom.config.RAISE
    )
    assert element.VM <= 1
    assert not [each for each in element.value if unicodedata.category(each) == "Cc"]


def test_no_name_reaches_a_log(tmp_path, caplog):
    caplog.set_level("INFO")
    small_case(tmp_path / "in", small_images(PatientName="SECRET")).write(tmp_path / "out")
    assert "SECRET" not in caplog.text
