import copy
import datetime as dt
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom.uid import generate_uid
from scipy.spatial.transform import Rotation

from hepacs.domain.errors import InputError
from hepacs.imaging.dicom.pixels import load_volume
from tests.support.encodings import (
    as_one_series,
    edited,
    enhanced,
    images_of,
    new_study,
    save,
    stacks_in,
    turned,
)

NO_TIMING = {"AcquisitionNumber": None, "AcquisitionTime": None}


def in_patient_space(volume):
    """Rows of x, y, z and value, ordered by value."""
    indices = np.indices(volume.geometry.shape).reshape(3, -1)[::-1]
    points = volume.geometry.affine[:3, :3] @ indices + volume.geometry.affine[:3, 3:]
    return points.T[np.argsort(volume.voxels, axis=None)]


def phases(small, count=3, **elements):
    study = new_study()
    return [images_of(small(1000 * n), study=study, **NO_TIMING | elements) for n in range(count)]


def levels(stacks):
    """Which of `phases` each stack holds, failing if it mixes them."""
    found = [np.unique(load_volume(stack).voxels // 1000) for stack in stacks]
    return [int(each.item()) for each in found]


@given(
    order=st.permutations([0, 1, 2]),
    flips=st.sets(st.integers(0, 2)),
    angles=st.tuples(*[st.integers(-40, 40)] * 3),
    tilt=st.sampled_from([0, 5.5, -20]),
)
def test_every_voxel_keeps_its_place_in_any_plane(tmp_path_factory, small, order, flips, angles, tilt):
    affine = small().geometry.affine
    affine[1, 2] = 5 * np.tan(np.radians(tilt)) * (order[0] == 0)
    affine[:3, :3] = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() @ affine[:3, :3]
    voxels = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
    base = small(affine=affine)
    volume = type(base)(voxels, type(base.geometry)(voxels.shape, affine), "CT")
    folder = tmp_path_factory.mktemp("turned")
    save(images_of(turned(volume, order, tuple(flips)), InstanceNumber=1, SpacingBetweenSlices=-9), folder)
    (stack,) = stacks_in(folder)
    assert np.allclose(in_patient_space(load_volume(stack)), in_patient_space(volume), atol=1e-3)
    assert np.linalg.det(stack.geometry.affine) > 0


@pytest.mark.parametrize(
    ("lost", "message"),
    [([2], "1 slice is missing: a gap of 10 mm follows slice 2"), ([1, 4, 5], "3 slices are missing")],
)
def test_missing_slices_are_counted(tmp_path, small, lost, message):
    save([image for n, image in enumerate(images_of(small(slices=9))) if n not in lost], tmp_path)
    with pytest.raises(InputError, match=message):
        load_volume(stacks_in(tmp_path)[0])


def at_steps(small, steps):
    images = images_of(small(slices=len(steps) + 1))
    for image, height in zip(images, np.cumsum([0, *steps]).tolist(), strict=True):
        image.ImagePositionPatient[2] = height
    return images


@pytest.mark.parametrize(
    ("steps", "parts"),
    [
        ([5] * 6 + [2.5] * 8, [("slices 1 to 7", 5, (-1,)), ("slices 7 to 15", 2.5, (0,))]),
        ([7] * 6 + [5] + [3] * 8, [("slices 1 to 7", 7, (-1,)), ("slices 8 to 16", 3, (0,))]),
    ],
)
def test_a_change_of_spacing_gives_a_volume_for_each(tmp_path, small, steps, parts):
    save(at_steps(small, steps), tmp_path)
    assert [(each.part, each.geometry.spacing[2], each.continues_at) for each in stacks_in(tmp_path)] == parts


@pytest.mark.parametrize(
    "steps",
    [[5] * 6 + [10] + [5] * 6, [5] * 6 + [15] + [2.5] * 8, [5] * 9 + [10] * 3, [5] * 5 + [2.5, 5] * 5],
)
def test_lost_slices_do_not_pass_for_a_change_of_spacing(tmp_path, small, steps):
    save(at_steps(small, steps), tmp_path)
    (stack,) = stacks_in(tmp_path)
    assert "missing" in stack.defect


def test_a_gap_in_a_long_series_is_found(tmp_path, small):
    images = images_of(small(slices=60))
    save(images[:1] + images[2:], tmp_path)
    assert "1 slice is missing" in stacks_in(tmp_path)[0].defect


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ImagePositionPatient": [-20, 30, -88.3]}, "uneven"),
        ({"ImagePositionPatient": [-12, 30, -90]}, "shifted against each other"),
        ({"ImagePositionPatient": None}, "no valid Image Position"),
        ({"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, "no valid Image Orientation"),
        ({"PixelSpacing": [0, 0]}, "no valid Pixel Spacing"),
        ({"PatientID": "P2"}, "2 patients"),
        ({"PatientName": "Other^Person"}, "2 patients"),
        ({"StudyInstanceUID": "1.2.3"}, "2 studies"),
    ],
)
def test_one_odd_image_spoils_its_stack_with_the_cause(tmp_path, small, change, message):
    images = images_of(small())
    edited(images[2:3], **change)
    save(images, tmp_path)
    (stack,) = stacks_in(tmp_path)
    assert message in stack.defect


@pytest.mark.filterwarnings("ignore")
def test_the_usual_faults_of_headers_do_no_harm(tmp_path, small):
    images = images_of(small(), SliceThickness=None, FrameOfReferenceUID=None, SeriesNumber="", Modality=None)
    edited(images, SpecificCharacterSet="ISO 2022 IR 100", StudyDate="2026.03.01")
    edited(images[:1], ImageOrientationPatient=[0.99999, 0.0001, 0, 0, 1, 0], PatientName="TEST^PATIENT^^^")
    edited(images[1:2], ImagePositionPatient=[-20, 30, -95.1])
    for path in save(images, tmp_path):
        path.write_bytes(path.read_bytes().replace(b"1.1\\0.8", b"1,1\\0,8"))
    (stack,) = stacks_in(tmp_path)
    assert np.allclose(stack.geometry.affine, small().geometry.affine, atol=1e-3)
    assert stack.source().date == dt.date(2026, 3, 1)


@pytest.mark.parametrize(
    ("charset", "text"), [("GB18030", "肝脏动脉期"), ("ISO_IR 144", "Печень"), ("ISO_IR 192", "간 동맥기")]
)
def test_text_in_any_script(tmp_path, small, charset, text):
    save(images_of(small(), SpecificCharacterSet=charset, SeriesDescription=text, PatientName=text), tmp_path)
    (stack,) = stacks_in(tmp_path)
    assert (stack.defect, stack.source().description) == (None, text)


def test_copies_and_strays_in_a_series_are_set_aside(tmp_path, small):
    images = images_of(small())
    again = edited(copy.deepcopy(images[3:4]), SOPInstanceUID=generate_uid())
    plan = edited(
        copy.deepcopy(images[:1]), SOPInstanceUID=generate_uid(), ImageOrientationPatient=[1, 0, 0, 0, 0, -1]
    )
    paths = save(images + again + plan, tmp_path)
    shutil.copy(paths[0], tmp_path / "copy")
    (tmp_path / "half").write_bytes(paths[1].read_bytes()[:-100])
    volume, stray = stacks_in(tmp_path)
    assert np.array_equal(load_volume(volume).voxels, small().voxels)
    assert (volume.part, stray.part, len(stray.frames)) == ("", "stack 2", 1)


def test_other_pixels_under_one_uid_are_refused(tmp_path, small):
    images = images_of(small())
    save(images + edited(copy.deepcopy(images[:1]), PixelData=images[1].PixelData), tmp_path)
    assert "share one SOP Instance UID" in stacks_in(tmp_path)[0].defect


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("TemporalPositionIdentifier", lambda phase, index: phase + 9),
        ("AcquisitionNumber", lambda phase, index: phase + 9),
        ("AcquisitionNumber", lambda phase, index: 10 * phase + index // 2 + 1),
        ("AcquisitionTime", lambda phase, index: f"10{phase:02}{index:02}.5"),
        ("AcquisitionTime", lambda phase, index: ("235930", "000005", "000040")[phase]),
        ("ContentTime", lambda phase, index: f"10{phase:02}{index:02}"),
        ("TriggerTime", lambda phase, index: 45000 * phase),
        ("EchoNumbers", lambda phase, index: phase + 1),
        ("EchoTime", lambda phase, index: 1.2 * (phase + 1)),
        ("ImageType", lambda phase, index: ["DERIVED", "PRIMARY", ("F", "IP", "W")[phase]]),
        ("InstanceNumber", lambda phase, index: 6 * phase + 6 - index),
        ("InstanceNumber", lambda phase, index: 3 * index + phase + 1),
    ],
)
def test_phases_under_one_uid_are_split_and_ordered(tmp_path, small, keyword, value):
    series = phases(small)
    images = edited(as_one_series(*series), InstanceNumber=None)
    for phase, each in enumerate(series):
        for index, image in enumerate(each):
            setattr(image, keyword, value(phase, index))
    save(images, tmp_path)
    stacks = stacks_in(tmp_path)
    assert levels(stacks) == [0, 1, 2]
    assert len({stack.part for stack in stacks}) == 3


def test_phases_that_nothing_tells_apart_are_never_guessed(tmp_path, small):
    images = as_one_series(*phases(small))
    for image, number in zip(images, np.random.default_rng(0).permutation(18).tolist(), strict=True):
        image.InstanceNumber = number
    save(images, tmp_path)
    (stack,) = stacks_in(tmp_path)
    assert "share a position" in stack.defect


@pytest.mark.parametrize(
    ("keyword", "values"), [("AcquisitionNumber", (1, 2)), ("AcquisitionTime", ("1001", "1002"))]
)
def test_phases_between_each_others_slices_are_not_one_volume(tmp_path, small, keyword, values):
    first, second = phases(small, 2)
    for image in second:
        image.ImagePositionPatient[2] += 2.5
    save(
        as_one_series(edited(first, **{keyword: values[0]}), edited(second, **{keyword: values[1]})), tmp_path
    )
    assert levels(stacks_in(tmp_path)) == [0, 1]


def test_table_steps_are_one_volume(tmp_path, small):
    images = images_of(small())
    for index, image in enumerate(images):
        image.AcquisitionNumber = index // 2 + 1
    save(images, tmp_path)
    assert [stack.defect for stack in stacks_in(tmp_path)] == [None]


def test_phases_may_differ_in_length_and_break_alone(tmp_path, small):
    series = [edited(each, AcquisitionNumber=n) for n, each in enumerate(phases(small), 1)]
    save(as_one_series(series[0][:4], series[1], series[2][:2] + series[2][3:]), tmp_path)
    stacks = stacks_in(tmp_path)
    assert levels(stacks[:2]) == [0, 1]
    assert "missing" in stacks[2].defect


def test_frames_of_an_enhanced_object_keep_their_numbers(tmp_path, small):
    series = [edited(each, AcquisitionTime=f"10000{n}") for n, each in enumerate(phases(small, 2))]
    save([enhanced(as_one_series(series[1][::-1], series[0]))], tmp_path)
    stacks = stacks_in(tmp_path)
    assert levels(stacks) == [0, 1]
    assert [frame.frame_number for frame in stacks[1].frames] == [6, 5, 4, 3, 2, 1]
    assert len(stacks[0].source().sop_instance_uids) == 1
    assert stacks[0].count_is_met


def private(images, creator, group, offset, value):
    for image in images:
        image.private_block(group, "someone else", create=True)
        image.private_block(group, creator, create=True).add_new(offset, "SL", value)
    return images


@pytest.mark.parametrize(
    ("announce", "whole", "short"),
    [
        (lambda images: images, None, None),
        (lambda images: edited(images, ImagesInAcquisition=6), True, False),
        (lambda images: edited(images, ImagesInAcquisition=3), None, None),
        (lambda images: edited(images, ImagesInAcquisition=6, NumberOfTemporalPositions=3), None, False),
        (lambda images: edited(images, NumberOfSeriesRelatedInstances=6), None, False),
        (lambda images: private(images, "GEMS_SERS_01", 0x0025, 0x07, 6), True, False),
        (lambda images: private(images, "Philips Imaging DD 001", 0x2001, 0x18, 6), True, False),
    ],
)
def test_counts_in_headers(tmp_path, small, announce, whole, short):
    paths = save(announce(images_of(small(), ImagesInAcquisition=None)), tmp_path)
    assert stacks_in(tmp_path)[0].count_is_met is whole
    paths[-1].unlink()
    assert stacks_in(tmp_path)[0].count_is_met is short


def test_a_concatenation_needs_all_its_pieces(tmp_path, small):
    images = images_of(small())
    pieces = [enhanced(images[:3]), enhanced(images[3:])]
    paths = save(edited(pieces, ConcatenationUID="1.2.3", InConcatenationTotalNumber=2), tmp_path)
    (stack,) = stacks_in(tmp_path)
    assert (stack.count_is_met, stack.geometry.shape[0]) == (True, 6)
    paths[1].unlink()
    assert stacks_in(tmp_path)[0].count_is_met is False


@pytest.mark.parametrize(
    ("modality", "agent", "kind"),
    [
        ("MR", "10 ml Primovist", "hepatobiliary"),
        ("MR", "Gd-EOB-DTPA", "hepatobiliary"),
        ("MR", "MULTIHANCE 22 ML", "extracellular"),
        ("MR", "yes", "unknown"),
        ("CT", "Omnipaque 350", "iodinated"),
        ("CT", None, "unknown"),
    ],
)
def test_kind_of_contrast(tmp_path, small, modality, agent, kind):
    save(images_of(small(modality=modality), ContrastBolusAgent=agent), tmp_path)
    assert stacks_in(tmp_path)[0].source().contrast == kind
