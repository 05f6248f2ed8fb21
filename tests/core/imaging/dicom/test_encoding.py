import io
import unicodedata

import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hepacs.imaging.dicom.encoding import item
from hepacs_workers.writers.seg_frames import decimals


def decoded(encoded):
    return pydicom.filereader.read_dataset(io.BytesIO(encoded), False, True)


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1))
def test_any_text_is_read_back(text):
    nested = item(SpecificCharacterSet="ISO_IR 192", ContentSequence=[item(TextValue=text, UID=None)])
    assert [element.value for element in decoded(nested).ContentSequence[0]] == [text]


@given(st.text(max_size=100), st.sampled_from(["CodeValue", "CodeMeaning", "LongCodeValue", "ImageComments"]))
def test_any_text_becomes_one_valid_value(text, keyword):
    element = decoded(item(SpecificCharacterSet="ISO_IR 192", **{keyword: text}))[keyword]
    assert element.VM <= 1
    assert not [each for each in element.value if unicodedata.category(each) == "Cc"]
    pydicom.valuerep.validate_value(element.VR, element.value, pydicom.config.RAISE)


@given(st.lists(st.floats(-1e9, 1e9)))
def test_decimal_strings_fit_and_keep_their_value(numbers):
    for text, number in zip(decimals(numbers), numbers, strict=True):
        assert pydicom.valuerep.is_valid_ds(text)
        assert float(text) == pytest.approx(number, rel=1e-9, abs=1e-10)


def test_a_value_too_long_for_its_vr_does_not_spoil_the_next():
    dataset = decoded(item(PatientName="x" * 70_000, PatientID="P1"))
    assert (dataset.get_item("PatientName").length, dataset.PatientID) == (70_000, "P1")
