import highdicom
import numpy as np
import pytest
from pydicom.sr.codedict import codes
from pydicom.uid import generate_uid

from hepacs.domain.errors import InputError
from hepacs.imaging.files import read_image, read_mask
from tests.support.encodings import LABELS, images_of, save, stacks_in, turned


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
