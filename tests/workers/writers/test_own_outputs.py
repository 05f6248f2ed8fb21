"""The reports are known as ours when they come back."""

import subprocess

import pydicom
import pytest
from pydicom.uid import generate_uid

from hepacs.domain.identity import is_own_output
from tests.support.servers import program


@pytest.mark.parametrize("name", ["seg", "measurements", "decision", "report", "summary"])
@pytest.mark.parametrize("rewritten", [{}, {"SOPInstanceUID": "1.2.3"}, {"ManufacturerModelName": "Archive"}])
def test_ours_is_known_after_a_pacs_has_rewritten_it(first_day, name, rewritten, tmp_path):
    subprocess.run(
        [program("dcmconv"), "+ti", first_day.folder / f"{name}.dcm", tmp_path / "back.dcm"], check=True
    )
    back = pydicom.dcmread(tmp_path / "back.dcm")
    assert "HEPACS" not in back.file_meta.ImplementationVersionName
    back.update({"PatientID": "coerced"} | rewritten)
    assert is_own_output(back)


def test_our_mask_is_known_in_big_endian(first_day, tmp_path):
    # By way of implicit VR the pixels become words, whose bytes are then swapped.
    subprocess.run([program("dcmconv"), "+ti", first_day.folder / "seg.dcm", tmp_path / "a.dcm"], check=True)
    subprocess.run([program("dcmconv"), "+tb", tmp_path / "a.dcm", tmp_path / "b.dcm"], check=True)
    assert is_own_output(pydicom.dcmread(tmp_path / "b.dcm"))


def test_a_header_alone_is_enough_while_it_has_our_uid(first_day):
    assert is_own_output(pydicom.dcmread(first_day.folder / "seg.dcm", stop_before_pixels=True))


@pytest.mark.parametrize("rewritten", [{}, {"SOPInstanceUID": "1.2.3"}])
def test_a_corrected_mask_is_the_persons_though_the_editor_kept_our_header(first_day, rewritten):
    seg = first_day.read("seg")
    seg.PixelData = b"\x01" + seg.PixelData[1:]
    seg.update(rewritten)
    assert not is_own_output(seg)


def test_a_mask_saved_unchanged_by_an_editor_is_the_persons(first_day):
    seg = first_day.read("seg")
    seg.update({"SOPInstanceUID": generate_uid(), "ManufacturerModelName": "Slicer"})
    assert not is_own_output(seg)
