import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from hepacs.domain.errors import InputError
from hepacs.imaging.files import read_image, read_mask, write_mask, write_volume
from hepacs.imaging.volume import Geometry, Mask, Volume
from tests.support.encodings import LABELS, images_of, save, turned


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


@pytest.mark.parametrize("stored_as", [np.int16, np.uint8])
def test_labels_that_nibabel_scaled_are_whole_again(tmp_path, small, stored_as):
    write_mask(Mask(LABELS, small().geometry), tmp_path / "mask.nii")
    plain = nibabel.load(tmp_path / "mask.nii")
    nibabel.save(
        nibabel.Nifti1Image(plain.get_fdata(), plain.affine, dtype=stored_as), tmp_path / "scaled.nii"
    )
    assert (nibabel.load(tmp_path / "scaled.nii").get_fdata() % 1).any()
    assert np.array_equal(read_mask(tmp_path / "scaled.nii", small().geometry).labels, LABELS)
    nibabel.save(nibabel.Nifti1Image(plain.get_fdata() * 0.7, plain.affine), tmp_path / "chances.nii")
    with pytest.raises(InputError, match=r"the value 0\.7, but labels are whole"):
        read_mask(tmp_path / "chances.nii", small().geometry)


@pytest.mark.parametrize("codes", [(1, 2), (2, 2), (1, 1), (1, 0), (0, 0)])
def test_a_mask_lies_on_its_image_in_any_program_whatever_the_two_forms_say(tmp_path, small, codes):
    image = nibabel.Nifti1Image(small().voxels.T, None)
    image.set_qform(nibabel.affines.from_matvec(np.diag([0.8, 1.1, 5]), (12, 0, 0)), codes[0])
    image.set_sform(np.diag([0.8, 1.1, 5, 1]), codes[1])
    nibabel.save(image, tmp_path / "scan.nii")
    geometry = read_image(tmp_path / "scan.nii").geometry
    write_mask(Mask(LABELS, geometry), tmp_path / "mask.nii")
    scan, mask = (sitk.ReadImage(tmp_path / name) for name in ("scan.nii", "mask.nii"))
    assert np.allclose(Geometry.of(mask).affine, Geometry.of(scan).affine)
    assert np.allclose(*(nibabel.load(tmp_path / name).affine for name in ("scan.nii", "mask.nii")))
    assert np.array_equal(read_mask(tmp_path / "mask.nii", geometry).labels, LABELS)
    if codes[0]:
        sitk.WriteImage(mask, tmp_path / "edited.nii")
        assert np.array_equal(read_mask(tmp_path / "edited.nii", geometry).labels, LABELS)


def slicer_file(path, geometry, layers, segments):
    """Cropped, as 3D Slicer saves it. A segment is its name, layer, label value and terminology."""
    box = (slice(1, 5), slice(4, 20), slice(6, 30))
    images = [geometry.cut(box).image(layer[box].astype(np.uint8)) for layer in layers]
    image = sitk.Compose(images) if len(images) > 1 else images[0]
    for index, (name, layer, value, kind) in enumerate(segments):
        tags = f"Status:done|TerminologyEntry:List~SCT^85756007^Tissue~SCT^{kind}~^^~List~^^~^^|"
        for key, text in {"Name": name, "Layer": layer, "LabelValue": value, "Tags": tags}.items():
            image.SetMetaData(f"Segment{index}_{key}", str(text))
    sitk.WriteImage(image, path, useCompression=True)
    return path


def test_slicers_segmentations(tmp_path, small):
    path, geometry, tissue = tmp_path / "Segmentation.seg.nrrd", small().geometry, "85756007^Tissue"
    for layers, segments in (
        ([LABELS], []),
        ([np.array([0, 5, 1])[LABELS]], [("HCC", 0, 1, tissue), ("Liver", 0, 5, tissue)]),
        ([LABELS == 2, LABELS > 0], [("S1", 0, 1, "4147007^Mass"), ("S2", 1, 1, "10200004^Liver")]),
    ):
        assert np.array_equal(
            read_mask(slicer_file(path, geometry, layers, segments), geometry).labels, LABELS
        )
    assert np.array_equal(read_mask(path.rename(tmp_path / "stored.dcm"), geometry).labels, LABELS)
    liver = ("Liver", 0, 1, tissue)
    for segments, message in (([liver, ("Segment_2", 0, 2, tissue)], "Segment_2"), ([liver], "a label 2")):
        with pytest.raises(InputError, match=message):
            read_mask(slicer_file(path, geometry, [LABELS], segments), geometry)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="truncated"):
        read_mask(path, geometry)


def test_a_folder_whose_spacing_changes_is_read_whole(tmp_path, small):
    whole = small(slices=21)
    images = images_of(whole)
    save(images[:10:2] + images[10:], tmp_path)
    volume = read_image(tmp_path)
    assert np.allclose(volume.geometry.affine, whole.geometry.affine)
    assert np.allclose(volume.voxels, whole.voxels, atol=1e-3)
