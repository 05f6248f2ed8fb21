from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from hepacs.domain.errors import InputError
from hepacs.imaging.volume import TUMOUR, Geometry, Mask, Volume
from hepacs_workers.stages.segment import check, from_person
from tests.support.segmenters import ball, grid, scene

RADII = (90, 65, 60)


def kinds(volume, mask):
    return [concern.kind for concern in check(volume, from_person(mask))]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, []),
        ({"liver": ((-30, 0, 43), RADII)}, []),
        ({"liver": ((-30, 0, 70), RADII), "tumours": ()}, ["cut_liver"]),
        ({"liver": ((-30, 0, -70), RADII), "tumours": ()}, ["cut_liver"]),
        ({"liver": ((-130, 0, 0), RADII), "tumours": ()}, ["cut_liver"]),
        ({"liver": ((-30, 0, 43), RADII), "tumours": [((-30, 0, 92), 15)]}, ["cut_liver"]),
        ({"liver": ((0, 0, 0), 20), "tumours": ()}, ["no_liver"]),
        ({"liver": ((0, 0, 0), 40), "tumours": ()}, ["implausible"]),
        ({"liver": ((0, 0, 0), (160, 135, 95))}, ["implausible"]),
        ({"tumours": [((115, 40, 0), 25)]}, ["implausible"]),
        ({"tumours": [((-30, 0, 0), (88, 63, 58))]}, ["implausible"]),
    ],
    ids=[
        "whole",
        "dome clipped",
        "top cut",
        "bottom cut",
        "side cut",
        "lesion cut",
        "speck",
        "tiny",
        "huge",
        "lesion outside",
        "all lesion",
    ],
)
def test_concerns(arguments, expected):
    assert kinds(*scene(**arguments)) == expected


def test_a_ct_mask_on_air_is_implausible():
    volume, mask = scene()
    assert kinds(replace(volume, voxels=volume.voxels - 900), mask) == ["implausible"]


def test_low_confidence_is_a_concern():
    volume, mask = scene()
    (concern,) = check(volume, replace(from_person(mask), confidence=0.3))
    assert concern.kind == "low_confidence"
    assert "0.30" in concern.reason


@pytest.mark.parametrize(("radius", "expected"), [(7, ["low_confidence"]), (9, [])])
def test_a_model_is_not_believed_about_a_lesion_of_a_few_slices_but_a_person_is(radius, expected):
    volume, mask = scene(tumours=[((-50, 10, 0), radius)])
    assert [concern.kind for concern in by_model(volume, mask)] == expected
    assert kinds(volume, mask) == []


def by_model(volume, mask):
    return check(volume, replace(from_person(mask), confidence=0.95))


def test_a_little_liver_is_not_a_liver_unless_a_person_drew_it():
    volume, mask = scene(liver=((0, 0, 0), 32), tumours=())
    (concern,) = by_model(volume, mask)
    assert (concern.kind, "not a liver" in concern.reason) == ("no_liver", True)
    assert kinds(volume, mask) == ["implausible"]


@pytest.mark.parametrize("orientation", ["LPS", "RAI", "PIR", "LIP"])
@pytest.mark.parametrize("modality", ["CT", "MR"])
@pytest.mark.parametrize(("half_width", "expected"), [(80, ["no_liver"]), (130, []), (400, [])])
def test_a_liver_does_not_lie_in_a_body_as_narrow_as_a_head(half_width, expected, modality, orientation):
    _, mask = scene(liver=((0, 0, 0), (60, 70, 60)), tumours=())
    body = ball(mask.geometry, (0, 0, 0), (half_width, 110, 500))
    voxels = np.where(body, 60, -1000 if modality == "CT" else 0).astype(np.float32)
    image, labels = (
        sitk.DICOMOrient(mask.geometry.image(each), orientation) for each in (voxels, mask.labels)
    )
    volume = Volume(sitk.GetArrayFromImage(image), Geometry.of(image), modality)
    concerns = by_model(volume, Mask(sitk.GetArrayFromImage(labels), volume.geometry))
    assert [concern.kind for concern in concerns] == expected


@pytest.mark.parametrize(("centre", "expected"), [((45, 0, 0), []), ((80, 0, 0), ["implausible"])])
def test_a_mass_may_bulge_from_the_liver_but_one_that_only_leans_on_it_needs_review(centre, expected):
    volume, mask = scene(tumours=[(centre, 30)])
    assert [concern.kind for concern in by_model(volume, mask)] == expected
    assert kinds(volume, mask) == []


def test_every_lesion_of_a_person_counts_largest_first():
    _, mask = scene(tumours=[((10, 0, -20), 4), ((-60, 0, 20), 22)])
    segmentation = from_person(mask)
    sizes = np.bincount(segmentation.lesion_map.ravel())[1:]
    assert sizes[0] > sizes[1] > 0
    assert sizes.sum() == (mask.labels == TUMOUR).sum()
    assert (segmentation.lesion_confidence, segmentation.doubtful) == ((None, None), set())
    assert segmentation.model is None


def test_more_lesions_than_can_be_numbered_are_refused():
    labels = np.ones((16, 16, 16), np.uint8)
    labels[::2, ::2, ::2] = TUMOUR
    with pytest.raises(InputError, match="512 lesions"):
        from_person(Mask(labels, grid(labels.shape)))
