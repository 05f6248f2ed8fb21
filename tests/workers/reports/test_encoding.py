import io

import highdicom
import pydicom
from hypothesis import given
from hypothesis import strategies as st

from hepacs_workers.reports.encoding import item
from hepacs_workers.reports.segments import DOUBTFUL_COLOUR, LESION_COLOUR, LIVER_COLOUR


def decoded(encoded):
    return pydicom.filereader.read_dataset(io.BytesIO(encoded), False, True)


def test_pydicom_writes_each_file_again_to_the_same_bytes(everything):
    for path in everything.dicom_files:
        dataset, again = pydicom.dcmread(path), io.BytesIO()
        assert len(list(dataset.iterall())) > 20  # Decodes them, or pydicom would copy their bytes.
        dataset.save_as(again, enforce_file_format=True)
        assert again.getvalue() == path.read_bytes(), path.name


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1))
def test_any_text_is_read_back(text):
    nested = item(SpecificCharacterSet="ISO_IR 192", ContentSequence=[item(TextValue=text, UID=None)])
    assert [element.value for element in decoded(nested).ContentSequence[0]] == [text]


def test_a_value_too_long_for_its_vr_does_not_spoil_the_next():
    dataset = decoded(item(PatientName="x" * 70_000, PatientID="P1"))
    assert (dataset.get_item("PatientName").length, dataset.PatientID) == (70_000, "P1")


def test_the_segments_have_the_colours_of_the_page(first_day):
    expected = [LIVER_COLOUR, LESION_COLOUR, LESION_COLOUR, DOUBTFUL_COLOUR]
    for segment, colour in zip(first_day.read("seg").SegmentSequence, expected, strict=True):
        assert (
            tuple(segment.RecommendedDisplayCIELabValue)
            == highdicom.color.CIELabColor.from_rgb(*colour).value
        )
