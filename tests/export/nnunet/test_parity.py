"""Imported models against nnU-Net's own predictor."""

import numpy as np
import pytest
from scipy import ndimage

from hepacs.imaging.boxes import bounding_box, grown
from hepacs.imaging.files import read_image, read_labels, write_volume
from hepacs.imaging.volume import LIVER, TUMOUR, Geometry, Mask, Volume
from hepacs_export.nnunet.bundling import ImportOptions, write_bundle
from hepacs_export.nnunet.folder import TrainedModel
from hepacs_export.segmentation.metrics import dice
from hepacs_workers.stages.segment import engines
from hepacs_workers.stages.segment.nnunet import NnUnet
from tests.support.encodings import turned
from tests.support.nnunet import predict, write_model

REORIENTED = {"image_reader_writer": "NibabelIOWithReorient"}
TRANSPOSED = {"transpose_forward": [2, 0, 1], "transpose_backward": [1, 2, 0]}
SEGMENTS = {"background": 0} | {f"liver_segment_{number}": number for number in range(1, 9)}


def scan(modality="CT", shape=(28, 56, 62), spacing=(1.7, 1.9, 4)):
    """Several windows wide: in the outermost corners nnU-Net loses its own weights to 16-bit rounding."""
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 1.5)
    voxels = (90 + 70 * texture / texture.std()).astype(np.float32)
    if modality == "MR":
        voxels = np.abs(voxels)
        voxels[:, :3] = voxels[:, :, -4:] = voxels[:, :14, :14] = 0
    return Volume(voxels, Geometry(shape, np.diag([*spacing, 1])), modality)


def both(tmp_path, volume, model, options=None):
    """Our model, and nnU-Net's labels for the volume."""
    folder, options = write_model(tmp_path / "model", **model), options or ImportOptions()
    write_volume(volume, tmp_path / "scan.nii.gz")
    theirs = predict(folder, tmp_path / "scan.nii.gz", tmp_path / "theirs.nii.gz", options.mirroring)
    (tmp_path / "bundle").mkdir()
    bundle = write_bundle(TrainedModel.open(folder), options, tmp_path / "bundle")
    return NnUnet(bundle, "cpu"), read_labels(theirs, volume.geometry)


def assert_agree(ours, theirs):
    labels, counts = np.unique(theirs, return_counts=True)
    assert (counts > 300).sum() >= 2, "the model must outline something"
    for label in labels[counts > 300]:
        assert dice(ours == label, theirs == label) >= 0.99


@pytest.mark.parametrize(
    ("volume", "model"),
    [
        pytest.param(scan(), {"folds": (0, 1, "all"), "mirror_axes": (0, 2)}, id="folds and mirroring"),
        pytest.param(scan(), {"residual": True, "widths": (4, 6, 6), "folds": ("all",)}, id="residual"),
        pytest.param(scan(), {"old_plans": True, "plans": TRANSPOSED}, id="old plans, transposed"),
        pytest.param(scan(spacing=(1.3, 1.3, 7)), {"labels": SEGMENTS}, id="thick slices, segments"),
        pytest.param(scan(), {"spacing": (7, 2, 2), "patch": (16, 64, 24)}, id="thick target, padded"),
        pytest.param(scan(), {"spacing": (2, 2), "patch": (32, 32), "mirror_axes": (1,)}, id="2d"),
        pytest.param(scan(), {"labels": {"background": 0, "liver": [1, 2], "tumor": 2}}, id="regions"),
        pytest.param(scan("MR"), {"channel": "T1"}, id="z-score"),
        pytest.param(scan("MR"), {"channel": "MR", "use_mask_for_norm": [True]}, id="z-score of the body"),
        pytest.param(
            scan("MR"), {"channel": "MR", "normalization_schemes": ["RescaleTo01Normalization"]}, id="0 to 1"
        ),
        pytest.param(turned(scan(), flips=(0, 2)), {}, id="as stored"),
        pytest.param(turned(scan(), (1, 2, 0), (0, 1)), {"plans": REORIENTED | TRANSPOSED}, id="reoriented"),
    ],
)
def test_the_masks_agree(tmp_path, volume, model):
    ours, theirs = both(tmp_path, volume, model)
    assert_agree(ours.label_map(read_image(tmp_path / "scan.nii.gz", volume.modality)), theirs)


def test_onnx_runtime_gives_the_same_where_there_is_no_openvino(tmp_path, monkeypatch):
    monkeypatch.setattr(engines, "find_spec", lambda name: None)
    ours, theirs = both(tmp_path, scan(), {"residual": True, "widths": (4, 32, 32)})
    assert ours.engine_of("fold_0.onnx").name == "ONNX Runtime"
    assert_agree(ours.label_map(scan()), theirs)


def with_liver(volume, centre, radius_mm):
    offsets = (np.indices(volume.geometry.shape).T - centre) * volume.geometry.spacing[::-1]
    return Mask((np.linalg.norm(offsets, axis=-1) < radius_mm).T.astype(np.uint8), volume.geometry)


def test_windows_without_liver_are_skipped_and_the_liver_is_as_before(tmp_path):
    volume = scan(shape=(30, 80, 90))
    liver = with_liver(volume, (10, 25, 30), 30)
    ours, theirs = both(tmp_path, volume, {})
    engine, calls = ours.engine_of("fold_0.onnx"), []
    ours.engine_of = lambda fold: lambda patch: calls.append(fold) or engine(patch)
    ours.label_map(volume)
    everywhere = len(calls)
    assert_agree(ours.label_map(volume, liver)[liver.labels > 0], theirs[liver.labels > 0])
    assert len(calls) - everywhere < everywhere / 3
    assert not ours.label_map(volume, Mask(0 * liver.labels, volume.geometry)).any()


def test_a_model_of_the_livers_box_sees_only_that_box_and_in_ras(tmp_path):
    volume = scan("MR", shape=(30, 80, 90))
    liver = with_liver(volume, (14, 40, 45), 30)
    box = grown(bounding_box(liver.labels), 20 // volume.geometry.spacing[::-1], volume.geometry.shape)
    cropped = Volume(volume.voxels[box], volume.geometry.cut(box), "MR")
    options = ImportOptions(orientation="RAS", mirroring=False, crop_margin_mm=20)
    model = {"channel": "MR", "labels": {"background": 0, "liver_lesions": 1}, "mirror_axes": (0, 1, 2)}
    ours, theirs = both(tmp_path, turned(cropped, flips=(1, 2)), model, options)
    inside = liver.labels[box] > 0
    found = ours.label_map(volume, liver)
    assert_agree((found[box] == TUMOUR)[inside], np.flip(theirs, (1, 2))[inside])

    segmentation = ours.segment(volume, liver)
    labels, lesions = segmentation.mask.labels, segmentation.lesion_map
    assert np.array_equal(labels == TUMOUR, lesions > 0)
    assert np.array_equal(labels == LIVER, (liver.labels > 0) & (lesions == 0))
    assert (found[lesions > 0] == TUMOUR).all()
    assert set(np.unique(lesions[liver.labels > 0])) == set(range(len(segmentation.lesion_confidence) + 1))
    assert 0.5 < min(segmentation.lesion_confidence) <= segmentation.confidence < 1
