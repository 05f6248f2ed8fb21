import highdicom
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from pydicom.sr.codedict import codes
from pydicom.uid import generate_uid

from hepacs.errors import InputError
from hepacs_workers.images import read_image, read_mask, write_mask, write_volume
from hepacs_workers.volume import Geometry, Mask, Volume
from tests.support.encodings import images_of, save, stacks_in, turned

LABELS = np.zeros((6, 32, 40), np.uint8)
LABELS[1:5, 4:20, 6:30] = 1
LABELS[2:4, 8:12, 9:15] = 2


def seg_file(path, images, pixels, segments, kind="BINARY", **options):
    descriptions = [
        highdicom.seg.SegmentDescription(number, label, codes.SCT.Tissue, code, "MANUAL")
        for number, (label, code) in enumerate(segments, 1)
    ]
    uids = (generate_uid(), 9, generate_uid(), 1)
    highdicom.seg.Segmentation(
        images, pixels, kind, descriptions, *uids, "a", "b", "c", "d", **options
    ).save_as(path)
    return path


@pytest.mark.parametrize("name", ["scan.nii", "scan.nii.gz", "SCAN.NII.GZ"])
def test_nifti_keeps_values_and_a_sheared_grid(tmp_path, small, name):
    volume = small(-100)
    volume.geometry.affine[1, 2] = 1.7
    write_volume(volume, tmp_path / name)
    again = read_image(tmp_path / name, None)
    assert np.array_equal(again.voxels, volume.voxels)
    assert np.allclose(again.geometry.affine, volume.geometry.affine, atol=1e-5)
    assert again.modality == "CT"


def test_nifti_means_the_same_to_simpleitk(tmp_path, small):
    volume = turned(small(modality="MR"), (1, 0, 2), (0,))
    write_volume(volume, tmp_path / "ours.nii")
    theirs = sitk.ReadImage(tmp_path / "ours.nii")
    assert np.allclose(Geometry.of(theirs).affine, volume.geometry.affine, atol=1e-5)
    sitk.WriteImage(theirs, tmp_path / "theirs.nii.gz")
    again = read_image(tmp_path / "theirs.nii.gz", None)
    assert np.array_equal(again.voxels, volume.voxels)
    assert np.allclose(again.geometry.affine, volume.geometry.affine, atol=1e-5)
    assert again.modality == "MR"


@pytest.mark.parametrize("name", ["scan.nii", "scan.nii.gz"])
def test_bad_nifti_names_its_cause(tmp_path, small, name):
    path = tmp_path / name
    with pytest.raises(InputError, match="does not exist"):
        read_image(path, "CT")
    noise = np.random.default_rng(0).random((6, 32, 40), np.float32)
    write_volume(Volume(noise, small().geometry, "MR"), path)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match="truncated"):
        read_image(path, "CT")
    path.write_text("not an image")
    with pytest.raises(InputError, match="not a readable NIfTI"):
        read_image(path, "CT")
    for array, message in (
        (np.zeros((4, 4, 4, 2)), "three-dimensional"),
        (np.full((4, 4, 4), np.nan), "finite"),
    ):
        nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), path)
        with pytest.raises(InputError, match=message):
            read_image(path, "CT")


def test_a_dicom_folder_must_hold_one_volume_of_the_modality(tmp_path, small):
    (tmp_path / "README").write_text("hello")
    with pytest.raises(InputError, match="README is not a DICOM file"):
        read_image(tmp_path, None)
    save(images_of(small()), tmp_path / "nested")
    assert np.array_equal(read_image(tmp_path, "CT").voxels, small().voxels)
    with pytest.raises(InputError, match="are CT, not MR"):
        read_image(tmp_path, "MR")
    (tmp_path / "last.dcm").touch()
    with pytest.raises(InputError, match=r"last\.dcm cannot be read, and may be one of its images"):
        read_image(tmp_path, None)
    save(images_of(small(), "portal"), tmp_path)
    with pytest.raises(InputError, match="several volumes: series 3, series 4"):
        read_image(tmp_path, None)


@given(order=st.permutations([0, 1, 2]), flips=st.sets(st.integers(0, 2)), crop=st.booleans())
def test_a_nifti_mask_fits_however_its_axes_run(tmp_path_factory, small, order, flips, crop):
    geometry = small().geometry
    affine, labels = geometry.affine.copy(), LABELS
    if crop:
        affine[:, 3], labels = affine @ (5, 2, 1, 1), LABELS[1:5, 2:25, 5:33]
    stored = turned(Volume(labels, Geometry(labels.shape, affine), "CT"), order, tuple(flips))
    path = tmp_path_factory.mktemp("mask") / "mask.nii.gz"
    write_mask(Mask(stored.voxels, stored.geometry), path)
    assert np.array_equal(read_mask(path, geometry).labels, LABELS)


def test_rounding_is_forgiven_but_not_an_offset_or_a_strange_label(tmp_path, small):
    def read(shift, labels=LABELS):
        moved = small().geometry
        moved.affine[2, 3] += shift
        write_mask(Mask(labels, moved), tmp_path / "mask.nii")
        return read_mask(tmp_path / "mask.nii", small().geometry).labels

    assert np.array_equal(read(0.0001), LABELS)
    for shift in (2, 5):
        with pytest.raises(InputError, match="does not lie on the grid"):
            read(shift)
    with pytest.raises(InputError, match="has the label 7"):
        read(0, LABELS * 7)


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_seg_of_any_type_with_other_organs(tmp_path, small, kind, sparse):
    numbers = np.array([0, 3, 1], np.uint8)[LABELS]
    numbers[0, :3, :3] = 2
    segments = [("1", codes.SCT.Neoplasm), ("Liver vein", codes.SCT.PortalVein), ("3", codes.SCT.Liver)]
    path = seg_file(tmp_path / "seg", images_of(small()), numbers, segments, kind, omit_empty_frames=sparse)
    assert np.array_equal(read_mask(path, small().geometry).labels, LABELS)


@pytest.mark.parametrize(
    "liver", ["liver", "Non-tumor liver", "Liver w/o tumours", "Liver, lesions included"]
)
def test_a_seg_with_overlapping_segments_known_only_by_name(tmp_path, small, liver):
    flipped = turned(small(), flips=(0, 1))
    pixels = np.flip(np.stack([LABELS == 2, LABELS > 0], axis=-1), (0, 1))
    segments = [("Liver tumor_1", codes.SCT.Tissue), (liver, codes.SCT.Tissue)]
    path = seg_file(tmp_path / "seg", images_of(flipped), pixels, segments)
    assert np.array_equal(read_mask(path, small().geometry).labels, LABELS)


def test_a_seg_that_does_not_belong_is_refused(tmp_path, small):
    images, geometry = images_of(small()), small().geometry
    path = seg_file(tmp_path / "seg", images, LABELS > 0, [("Liver", codes.SCT.Liver)])
    assert read_mask(path, geometry, images[0].SeriesInstanceUID).labels.any()
    with pytest.raises(InputError, match="drawn on another series"):
        read_mask(path, geometry, "1.2.3")
    for shift, message in ((2, "does not lie on the grid"), (15, "reaches outside")):
        moved = small().geometry
        moved.affine[2, 3] += shift
        with pytest.raises(InputError, match=message):
            read_mask(path, moved)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="truncated"):
        read_mask(path, geometry)
    with pytest.raises(InputError, match="none of its segments"):
        read_mask(seg_file(path, images, LABELS > 0, [("Spleen", codes.SCT.Spleen)]), geometry)
    with pytest.raises(InputError, match="not a Segmentation"):
        read_mask(save(images, tmp_path)[0], geometry)


def test_another_tools_seg_lies_on_its_liver(real_data):
    folder = real_data / "imaging/dicom/dcmqi_liver_seg"
    volume = read_image(folder / "ct-3slice", None)
    liver = read_mask(folder / "liver.dcm", volume.geometry).labels == 1
    assert liver.sum(axis=(1, 2)).tolist() == [36233, 35645, 35220]
    assert np.median(volume.voxels[liver]) > 0
    theirs = highdicom.seg.segread(folder / "liver.dcm")
    sources = [frame.string("SOPInstanceUID") for frame in stacks_in(folder / "ct-3slice")[0].frames]
    expected = theirs.get_pixels_by_source_instance(sources, ignore_spatial_locations=True)
    assert np.array_equal(liver, expected[..., 0])
