import os
import subprocess
import sys
import tracemalloc

import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from hepacs.domain.errors import InputError
from hepacs.imaging.dicom import limits
from hepacs.imaging.dicom.instances import files_in, lost_images, read_instances
from hepacs.imaging.dicom.pixels import load_volume
from hepacs.imaging.dicom.stacks import find_stacks
from tests.support.encodings import enhanced, images_of, save, stacks_in, transcode
from tests.support.servers import program


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "content", [b"", b"Read me first", b"\x89PNG" + bytes(500), b"\x08\x00" + b"\xff" * 300]
)
def test_a_file_that_is_not_dicom_is_named(tmp_path, content):
    (tmp_path / "notes").write_bytes(content)
    instances, (problem,) = read_instances([tmp_path / "notes"])
    assert instances == []
    assert problem.startswith("notes ")
    assert "DICOM" in problem


@pytest.mark.filterwarnings("ignore")
def test_what_may_have_been_an_image_is_told_from_other_files(tmp_path, small):
    whole = save(images_of(small(slices=1)), tmp_path)[0].rename(tmp_path / "IM0001").read_bytes()
    lost = {"IM0002": b"", "a.DCM": bytes(900), "cut": whole[:200]}
    others = {"README": b"Hello", "LOCKFILE": b"", "._a.dcm": b"\0\5", "IM0001.jpg": b"\xff\xd8"}
    for name, content in (lost | others).items():
        (tmp_path / name).write_bytes(content)
    files = files_in(tmp_path)
    assert {path.name for path in lost_images(files, read_instances(files)[0])} == set(lost)


def test_linked_folders_are_read_once(tmp_path, small):
    paths = save(images_of(small()), tmp_path / "elsewhere")
    (tmp_path / "study").mkdir()
    for name, target in (("series", "elsewhere"), ("again", "elsewhere"), ("loop", "study")):
        (tmp_path / "study" / name).symlink_to(tmp_path / target)
    assert sorted(path.resolve() for path in files_in(tmp_path / "study")) == sorted(paths)


def test_a_folder_that_cannot_be_listed_is_not_passed_over(tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):
        if path.endswith("locked"):  # Permissions would not stop root.
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    (tmp_path / "locked").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        files = files_in(tmp_path)
    assert read_instances(files) == ([], ["locked is a folder that cannot be read"])
    assert lost_images(files, []) == [tmp_path / "locked"]


def test_a_name_that_is_not_utf8_is_reported_as_text(tmp_path, small):
    path = save(images_of(small(slices=1)), tmp_path)[0].rename(tmp_path / os.fsdecode(b"L\xe4sion"))
    for length in (len(path.read_bytes()) - 9, 0):
        path.write_bytes(path.read_bytes()[:length])
        assert read_instances([path])[1][0].startswith("L\ufffdsion is ")


def test_a_missing_file_or_folder_is_named(tmp_path):
    assert read_instances([tmp_path / "gone"]) == ([], ["gone is not a regular file"])
    with pytest.raises(InputError, match="does not exist"):
        files_in(tmp_path / "gone")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "syntax", [uid.ExplicitVRLittleEndian, uid.JPEGLSLossless, uid.DeflatedExplicitVRLittleEndian]
)
def test_a_file_cut_anywhere_is_reported_and_never_loaded(tmp_path, small, syntax):
    paths = save(images_of(small(slices=4)), tmp_path)
    transcode(paths[1], syntax)
    whole = paths[1].read_bytes()
    for length in range(140, len(whole) - 8, 23):
        paths[1].write_bytes(whole[:length])
        instances, (problem,) = read_instances(paths)
        assert f"{paths[1].name} is truncated" in problem, length
        assert all(stack.defect for stack in find_stacks(instances)), length


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("fold", [False, True])
def test_any_damage_ends_in_a_volume_or_an_input_error(tmp_path, small, fold):
    images = images_of(small(slices=3))
    path, *_ = save([enhanced(images)] if fold else images, tmp_path)
    whole = path.read_bytes()

    @given(st.randoms(use_true_random=True))
    def damage(random):
        damaged = bytearray(whole)
        for _ in range(3):
            damaged[random.randrange(132, whole.index(b"\xe0\x7f\x10\x00") + 12)] = random.randrange(256)
        path.write_bytes(damaged)
        for stack in stacks_in(tmp_path):
            try:
                assert load_volume(stack).voxels.shape == stack.geometry.shape
                assert stack.source().modality == "CT"
            except InputError as error:
                assert str(error)

    damage()


def test_a_bare_dataset_without_preamble_is_read(tmp_path, small):
    for number, image in enumerate(images_of(small())):
        del image.file_meta
        pydicom.dcmwrite(tmp_path / str(number), image, implicit_vr=True, little_endian=True)
    (stack,) = stacks_in(tmp_path)
    assert (load_volume(stack).voxels == small().voxels).all()


@pytest.mark.filterwarnings("ignore")
def test_a_large_file_that_is_not_encoded_as_it_says(tmp_path, small):
    image = images_of(small(slices=1), SpecificCharacterSet="ISO_IR 100")[0]
    image.Rows, image.Columns, image.PixelData = 1024, 1024, b"\xf0\xff" * 1024**2
    (path,) = save([image], tmp_path)
    path.write_bytes(path.read_bytes().replace(b"1.2.840.10008.1.2.1\0", b"1.2.840.10008.1.2\0\0\0"))
    (instance,), problems = read_instances([path])
    assert (problems, instance.header.SOPInstanceUID) == ([], image.SOPInstanceUID)


@pytest.mark.parametrize("syntax", ["+te", "+ti", "+td"])
@pytest.mark.parametrize("lengths", ["+e", "-e"])
def test_nested_and_empty_sequences_in_a_long_header(tmp_path, small, syntax, lengths):
    image = enhanced(images_of(small(), SpecificCharacterSet="GB18030", PatientName="王^小东"))
    image.ReferencedStudySequence = []
    image.ICCProfile = bytes(20_000)
    (path,) = save([image], tmp_path)
    subprocess.run([program("dcmconv"), syntax, lengths, path, path], check=True)
    (stack,) = stacks_in(tmp_path)
    assert stack.middle.header_text("PatientName") == "王^小东"
    assert (load_volume(stack).voxels == small().voxels).all()


def test_a_transfer_syntax_that_cannot_be_decoded_is_named(tmp_path, small):
    path, *_ = save(images_of(small()), tmp_path)
    transcode(path, uid.JPEGLSLossless)
    image = pydicom.dcmread(path)
    image.file_meta.TransferSyntaxUID = uid.MPEG2MPML
    image.save_as(path)
    assert "MPEG2" in read_instances([path])[1][0]


def test_limits_refuse_before_decoding(tmp_path, small, monkeypatch):
    (many,) = save(images_of(small(slices=1), NumberOfFrames=limits.MAX_FRAMES + 1), tmp_path / "many")
    assert "over the limit of 20,000" in read_instances([many])[1][0]

    paths = save(images_of(small()), tmp_path / "large")
    monkeypatch.setattr(limits, "MAX_VOXELS", 5000)
    assert "7,680 voxels, over the limit" in stacks_in(tmp_path / "large")[0].defect

    transcode(paths[0], uid.DeflatedExplicitVRLittleEndian)
    monkeypatch.setattr(limits, "MAX_INFLATED_BYTES", 2000)
    assert "inflates to more than" in read_instances(paths)[1][0]


@pytest.mark.parametrize("keyword", ["EncapsulatedDocument", "PixelData"])
@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
def test_a_large_object_is_not_held_in_memory_for_its_header(tmp_path, small, monkeypatch, keyword, syntax):
    monkeypatch.setattr(limits, "HEADER_BYTES", 2**20)
    (image,) = images_of(small(slices=1), SOPClassUID=uid.EncapsulatedPDFStorage)
    image.add_new(keyword, "OB", bytes(range(256)) * 2**17)
    image.file_meta.TransferSyntaxUID = syntax
    image.save_as(tmp_path / "large", enforce_file_format=True)
    tracemalloc.start()
    (instance,), problems = read_instances([tmp_path / "large"])
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (instance.header.SOPInstanceUID, problems) == (image.SOPInstanceUID, [])
    assert held < 2**20
    assert peak < 20 * 2**20


def test_the_syntaxes_load_without_any_library():
    code = "import sys, hepacs.imaging.dicom.syntaxes; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
