"""The two real HCC studies, in all their phases."""

import zipfile

import pytest

from hepacs.imaging.dicom.instances import files_in
from hepacs_workers.analysis import Request
from hepacs_workers.pipeline import analyse


@pytest.mark.parametrize(("name", "readers_mm"), [("hcc_tace_seg", 115), ("hcc_tace_seg_009", 151)])
def test_each_phase_is_registered_and_no_outline_far_from_the_readers_is_reported(
    real_data, tmp_path, name, readers_mm
):
    for archive in (real_data / "imaging/dicom" / name).glob("*.zip"):
        zipfile.ZipFile(archive).extractall(tmp_path / archive.stem)
    result = analyse(Request(files_in(tmp_path))).result
    assert [each.phase for each in result.registrations] == ["unenhanced", "portal venous"]
    assert all(each.problem is None and each.liver_overlap > 0.93 for each in result.registrations)
    index = next(lesion for lesion in result.lesions if lesion.is_index)
    assert len(index.enhancement) == 3 and index.washout > 10
    # The data set records over half of the second patient's liver as tumour.
    is_right = (
        index.long_axis_mm == pytest.approx(readers_mm, rel=0.2) and index.volume_ml > readers_mm**3 / 5000
    )
    assert result.is_draft or is_right
