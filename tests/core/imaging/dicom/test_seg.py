import highdicom
import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes
from pydicom.uid import generate_uid

from hepacs.domain.errors import InputError
from hepacs.imaging.files import read_image, read_mask
from tests.support.encodings import (
    LABELS,
    as_one_series,
    edited,
    enhanced,
    images_of,
    new_study,
    save,
    stacks_in,
    turned,
)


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
    save(images, tmp_path / "own")
    save(images_of(small()), tmp_path / "other")
    assert read_mask(path, geometry, *stacks_in(tmp_path / "own")).labels.any()
    with pytest.raises(InputError, match="drawn on another series"):
        read_mask(path, geometry, *stacks_in(tmp_path / "other"))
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


LIVER_AND_TUMOUR = [("Liver", codes.SCT.Liver), ("Tumour", codes.SCT.Mass)]


def rewritten(path, change):
    seg = pydicom.dcmread(path)
    change(seg)
    seg.save_as(path)
    return path


@pytest.mark.parametrize(
    ("inside", "around", "maximum", "is_read"),
    [
        *((1, 0, 255, True), (255, 0, 1, False), (200, 90, 255, True), (100, 0, 100, True)),
        *((100, 0, 255, False), (90, 20, 255, False)),
    ],
)
def test_fractions_give_the_outline_or_a_refusal(tmp_path, small, inside, around, maximum, is_read):
    def scale(seg):
        pixels = seg.pixel_array
        seg.PixelData = np.where(pixels > 0, inside, around).astype(np.uint8).tobytes()
        seg.MaximumFractionalValue = maximum

    path = seg_file(tmp_path / "seg", images_of(small()), LABELS, LIVER_AND_TUMOUR, "FRACTIONAL")
    if is_read:
        assert np.array_equal(read_mask(rewritten(path, scale), small().geometry).labels, LABELS)
    else:
        with pytest.raises(InputError, match=f'segment "(Liver|Tumour)" reach {inside} of {maximum}'):
            read_mask(rewritten(path, scale), small().geometry)


@pytest.mark.parametrize("kind", ["BINARY", "LABELMAP"])
def test_a_segment_that_is_not_understood_is_refused_unless_it_is_empty(tmp_path, small, kind):
    segments = [("Liver", codes.SCT.Liver), ("Segment_2", codes.SCT.Tissue)]
    images, geometry = images_of(small()), small().geometry
    with pytest.raises(InputError, match='not clear what its segment "Segment_2" is'):
        read_mask(seg_file(tmp_path / "seg", images, LABELS, segments, kind), geometry)
    path = seg_file(tmp_path / "seg", images, np.minimum(LABELS, 1), segments, kind)
    assert np.array_equal(read_mask(path, geometry).labels, LABELS > 0)
    path = seg_file(tmp_path / "seg", images, LABELS, LIVER_AND_TUMOUR, kind)
    with pytest.raises(InputError, match="a segment 2 that it does not describe"):
        read_mask(rewritten(path, lambda seg: seg.SegmentSequence.pop()), geometry)


def without_frame_references(seg):
    edited(seg.PerFrameFunctionalGroupsSequence, DerivationImageSequence=None)
    edited([seg], SourceImageSequence=None)


def test_a_seg_fits_only_its_own_phase_of_a_series(tmp_path, small):
    study = new_study()
    arterial, portal = (images_of(small(100 * n), study=study, AcquisitionNumber=n) for n in (1, 2))
    save(as_one_series(arterial, portal), tmp_path / "images")
    first, second = stacks_in(tmp_path / "images")
    path = seg_file(tmp_path / "seg", portal, LABELS, LIVER_AND_TUMOUR)
    for change in (lambda seg: None, without_frame_references):
        rewritten(path, change)
        assert np.array_equal(read_mask(path, second.geometry, second).labels, LABELS)
        with pytest.raises(InputError, match="drawn on another phase of the same series"):
            read_mask(path, first.geometry, first)
    rewritten(path, lambda seg: edited(seg.ReferencedSeriesSequence, ReferencedInstanceSequence=None))
    with pytest.raises(InputError, match="does not say on which of several phases"):
        read_mask(path, second.geometry, second)


def test_frame_numbers_tell_the_phases_of_one_object_apart(tmp_path, small):
    study = new_study()
    arterial, portal = (images_of(small(n), study=study, TemporalPositionIdentifier=n) for n in (1, 2))
    whole = enhanced(as_one_series(arterial, portal))
    save([whole], tmp_path / "images")
    first, second = stacks_in(tmp_path / "images")

    def refer_to_frames(seg):
        for group in seg.PerFrameFunctionalGroupsSequence:
            sources = group.DerivationImageSequence[0].SourceImageSequence
            index = [image.SOPInstanceUID for image in portal].index(sources[0].ReferencedSOPInstanceUID)
            edited(sources, ReferencedSOPInstanceUID=whole.SOPInstanceUID, ReferencedFrameNumber=7 + index)

    path = rewritten(seg_file(tmp_path / "seg", portal, LABELS, LIVER_AND_TUMOUR), refer_to_frames)
    assert np.array_equal(read_mask(path, second.geometry, second).labels, LABELS)
    with pytest.raises(InputError, match="another phase"):
        read_mask(path, first.geometry, first)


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
