import subprocess

import pydicom
import pytest
from pydicom.dataset import Dataset

from hepacs.imaging.dicom.instances import files_in, read_instances
from hepacs.imaging.dicom.skim import skim_header
from tests.support.encodings import edited, enhanced, images_of, save
from tests.support.servers import program


def assert_agrees_with_pydicom(path):
    with path.open("rb") as ours, path.open("rb") as theirs:
        header, expected = skim_header(ours), pydicom.dcmread(theirs, stop_before_pixels=True)
        assert header.to_json_dict() == expected.to_json_dict()
        assert header.file_meta == expected.file_meta
        assert header.original_encoding == expected.original_encoding
        assert ours.tell() == theirs.tell()


@pytest.mark.parametrize("syntax", ["+te", "+ti"])
@pytest.mark.parametrize("lengths", ["+e", "-e"])
def test_nested_and_empty_sequences_in_a_long_header(tmp_path, small, syntax, lengths):
    image = enhanced(images_of(small(slices=2), SpecificCharacterSet="GB18030", PatientName="王^小东"))
    image.ReferencedStudySequence = []
    image.ICCProfile = bytes(20_000)
    image.ProcedureCodeSequence = [*edited([Dataset()], CodeMeaning="肝脏"), Dataset()]
    (path,) = save([image], tmp_path)
    subprocess.run([program("dcmconv"), syntax, lengths, path, path], check=True)
    assert_agrees_with_pydicom(path)


@pytest.mark.filterwarnings("ignore")
def test_real_headers(real_data, real_series):
    paths = [files_in(real_series(name))[0] for name in ("unenhanced_ct", "delayed_mr")]
    for path in paths + sorted((real_data / "imaging/dicom").rglob("*.dcm")):
        assert_agrees_with_pydicom(path)


@pytest.mark.filterwarnings("ignore")
def test_a_large_file_that_is_not_encoded_as_it_says(tmp_path, small):
    image = images_of(small(slices=1), SpecificCharacterSet="ISO_IR 100")[0]
    image.Rows, image.Columns, image.PixelData = 1024, 1024, b"\xf0\xff" * 1024**2
    (path,) = save([image], tmp_path)
    path.write_bytes(path.read_bytes().replace(b"1.2.840.10008.1.2.1\0", b"1.2.840.10008.1.2\0\0\0"))
    (instance,), problems = read_instances([path])
    assert (problems, instance.header.SOPInstanceUID) == ([], image.SOPInstanceUID)
