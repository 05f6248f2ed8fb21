import io

import pydicom
import pytest

from hepacs.clinical.header import identity_of, with_header
from hepacs.clinical.record import ClinicalRecord


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_damaged_element_is_unknown_and_the_others_are_read():
    header, file = pydicom.Dataset(), io.BytesIO()
    header.update({"PatientID": "12\\05", "PatientSex": "F", "PatientSize": "1.7", "PatientWeight": "70"})
    header.save_as(file, implicit_vr=False, little_endian=True)
    damaged = pydicom.dcmread(io.BytesIO(file.getvalue().replace(b"0\x10DS", b"0\x10DX")), force=True)
    values = with_header(ClinicalRecord(), damaged).values
    assert {name: each.value for name, each in values.items()} == {"sex": "female", "height": 170}
    assert identity_of(damaged).patient_id == "12\\05"
