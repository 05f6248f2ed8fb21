from dataclasses import replace

import numpy as np
import pytest

from hepacs.domain.errors import InputError
from hepacs.imaging.volume import TUMOUR, Mask
from hepacs_workers.stages.segment import check, from_person
from tests.support.segmenters import grid, scene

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
    by_model = replace(from_person(mask), confidence=0.95)
    assert [concern.kind for concern in check(volume, by_model)] == expected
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
