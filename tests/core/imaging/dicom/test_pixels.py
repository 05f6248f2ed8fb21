import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from hepacs.domain.errors import InputError
from hepacs.imaging.dicom.pixels import load_volume
from hepacs.imaging.dicom.syntaxes import DECODABLE
from hepacs.imaging.volume import Geometry
from tests.support.encodings import (
    LOSSY,
    edited,
    enhanced,
    images_of,
    legacy_converted,
    save,
    stacks_in,
    transcode,
)


def loaded(folder):
    (stack,) = stacks_in(folder)
    return load_volume(stack)


@pytest.mark.parametrize("fold", [False, True], ids=["single-frame", "multi-frame"])
@pytest.mark.parametrize("syntax", DECODABLE, ids=lambda syntax: uid.UID(syntax).keyword)
def test_every_negotiated_syntax_gives_the_same_pixels(tmp_path, small, syntax, fold):
    lossy = syntax in LOSSY
    volume = small(0 if lossy else -60, "MR", slices=2)
    # For a lossy syntax DCMTK moves each image's minimum to zero, so give both the same.
    volume.voxels[1] = volume.voxels[0, ::-1]
    bits = 8 if syntax == uid.JPEGBaseline8Bit else 12
    images = images_of(
        volume, **{"PixelRepresentation": 0, "BitsStored": bits, "HighBit": bits - 1} if lossy else {}
    )
    for path in save([enhanced(images)] if fold else images, tmp_path):
        transcode(path, syntax)
        assert pydicom.dcmread(path).file_meta.TransferSyntaxUID == syntax
    assert np.abs(loaded(tmp_path).voxels - volume.voxels).max() <= (3 if lossy else 0)


@pytest.mark.parametrize(
    "syntax", [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless]
)
def test_a_cut_code_stream_in_a_whole_file_is_refused(tmp_path, small, syntax):
    path, *_ = save(images_of(small()), tmp_path)
    transcode(path, syntax)
    image = pydicom.dcmread(path)
    stream = next(generate_frames(image.PixelData))
    image.PixelData = encapsulate([stream[: len(stream) * 3 // 4]])
    image.save_as(path)
    with pytest.raises(InputError, match=f"{path.name} is truncated or damaged"):
        loaded(tmp_path)


@pytest.mark.parametrize(
    "form", [list, lambda images: [enhanced(images)], lambda images: [legacy_converted(images)]]
)
@pytest.mark.parametrize("modality", ["CT", "MR"])
def test_each_slice_has_its_own_rescale_in_any_form(tmp_path, small, form, modality):
    volume = small(modality=modality)
    images = images_of(volume)
    for index, image in enumerate(images):
        image.RescaleSlope, image.RescaleIntercept = 0.5 + index, -1000 - index
    save(form(images[::-1]), tmp_path)
    index = np.arange(6)[:, None, None]
    result = loaded(tmp_path)
    assert np.array_equal(result.voxels, volume.voxels * (0.5 + index) - 1000 - index)
    assert np.allclose(result.geometry.affine, volume.geometry.affine)
    assert result.modality == modality


@pytest.mark.parametrize("modality", ["CT", "MR"])
@pytest.mark.parametrize("index", [0, 3])
@pytest.mark.parametrize(
    "loss", [{"RescaleSlope": None, "RescaleIntercept": None}, {"RescaleIntercept": ""}, {"RescaleSlope": 0}]
)
def test_a_slice_that_lost_its_rescale_takes_that_of_the_others(tmp_path, small, modality, index, loss):
    images = images_of(small(modality=modality), RescaleSlope=2, RescaleIntercept=-1024)
    edited([images[index]], **loss)
    save(images, tmp_path / "same")
    assert np.array_equal(loaded(tmp_path / "same").voxels, 2 * small().voxels - 1024)
    images[1].RescaleSlope = 2.1
    save(images, tmp_path / "varied")
    with pytest.raises(InputError, match="no valid Rescale Slope or Intercept"):
        loaded(tmp_path / "varied")


@pytest.mark.parametrize(
    ("which", "change", "message"),
    [
        (slice(2, 3), {"RescaleIntercept": 0}, "values jump"),
        (slice(0, 2), {"RescaleIntercept": -2048}, "values jump"),
        (slice(None), {"RescaleSlope": None, "RescaleIntercept": None}, "not Hounsfield units"),
        (slice(None), {"RescaleIntercept": 32768}, "not Hounsfield units"),
        (slice(3, 4), {"PixelData": bytes(2 * 32 * 40)}, "is blank"),
        (slice(None), {"PhotometricInterpretation": "PALETTE COLOR"}, "in colour"),
    ],
)
def test_values_that_cannot_be_right_are_refused(tmp_path, small, which, change, message):
    images = images_of(small(), RescaleIntercept=-1024)
    edited(images[which], **change)
    save(images, tmp_path)
    with pytest.raises(InputError, match=message):
        loaded(tmp_path)


@pytest.mark.parametrize(
    ("modality", "padding", "shown"),
    [("CT", -2000, -2000), ("CT", 32767, -1000), ("MR", -32768, 0), ("MR", 4095, 0)],
)
@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_padding_never_passes_for_tissue(tmp_path, small, modality, padding, shown, syntax):
    volume = small(modality=modality)
    volume.voxels[:, :9] = padding
    images = images_of(volume)
    for image in images:
        image.add_new("PixelPaddingValue", "SS", padding)
        image.file_meta.TransferSyntaxUID = syntax
    save(images, tmp_path)
    volume.voxels[:, :9] = shown
    assert np.array_equal(loaded(tmp_path).voxels, volume.voxels)


def test_a_lookup_table_in_place_of_the_rescale(tmp_path, small):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [256, 0, 16])
    table.add_new("LUTData", "US", [3 * value for value in range(256)])
    save(images_of(small(modality="MR"), ModalityLUTSequence=[table]), tmp_path)
    assert np.array_equal(loaded(tmp_path).voxels, 3 * small().voxels)


@pytest.mark.parametrize("signed", [0, 1])
def test_bits_above_those_stored_are_ignored(tmp_path, small, signed):
    volume = small(-50 * signed)
    images = images_of(volume, BitsStored=12, HighBit=11, PixelRepresentation=signed)
    for image in images:
        image.PixelData = (np.frombuffer(image.PixelData, "<u2") & 0x0FFF | 0x5000).tobytes()
    save(images, tmp_path)
    assert np.array_equal(loaded(tmp_path).voxels, volume.voxels)


@pytest.mark.parametrize("name", ["unenhanced_ct", "delayed_mr"])
def test_real_series_agree_with_simpleitk(real_series, name):
    folder = real_series(name)
    expected = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    volume = loaded(folder)
    assert np.array_equal(volume.voxels, sitk.GetArrayViewFromImage(expected))
    assert np.allclose(volume.geometry.affine, Geometry.of(expected).affine, atol=1e-4)


def test_real_enhanced_mr_agrees_with_pydicom(real_data):
    stacks = stacks_in(real_data / "imaging/dicom/enhanced_mr_phantom")
    assert [(stack.part, stack.geometry.shape) for stack in stacks] == [
        *((f"temporal position {n}", (6, 64, 64)) for n in (1, 2, 3, 4)),
        ("type T1/FIELD_MAP", (32, 64, 64)),
        ("type T1/M", (32, 64, 64)),
    ]
    for stack in stacks:
        volume, whole = load_volume(stack), pydicom.dcmread(stack.middle.instance.path)
        for index, frame in enumerate(stack.frames):
            groups = whole.PerFrameFunctionalGroupsSequence[frame.frame_number - 1]
            scale = groups.PixelValueTransformationSequence[0]
            expected = whole.pixel_array[frame.frame_number - 1] * scale.RescaleSlope + scale.RescaleIntercept
            assert np.allclose(volume.voxels[index], expected, atol=1e-3)
            position = groups.PlanePositionSequence[0].ImagePositionPatient
            assert np.allclose((volume.geometry.affine @ (0, 0, index, 1))[:3], position, atol=0.01)
