from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from hepacs.domain.result import Phase
from hepacs.imaging.volume import TUMOUR, Geometry, Mask
from hepacs_workers.phantom import liver_phantom
from hepacs_workers.stages.phases import MultiphaseStudy, read_images
from hepacs_workers.stages.register import register_phases
from hepacs_workers.stages.register.transforms import labels_on
from tests.support.encodings import images_of, new_study, save
from tests.support.vendor_studies import some_slices

SIZE = {"matrix": 128, "slices": 48}


@pytest.fixture
def registered(tmp_path):
    """The portal phase's transform, and the Dice of its liver and its tumour once they are brought across."""

    def register(portal, labels):
        arterial, truth = liver_phantom(0, portal.modality, **SIZE)
        study, stacks = new_study(), {}
        for phase, name, volume in ((Phase.ARTERIAL, "arterial", arterial), (Phase.PORTAL, "portal", portal)):
            (stacks[phase],) = read_images(save(images_of(volume, name, study), tmp_path / name)).stacks
        livers = {Phase.ARTERIAL: truth, Phase.PORTAL: Mask(labels, portal.geometry)}
        (found,) = register_phases(MultiphaseStudy(stacks[Phase.ARTERIAL].source(), stacks), livers)
        if found.displacement is None:
            return found.registration, None, None
        moved = labels_on(labels, portal.geometry, found.displacement, truth.geometry)
        return (
            found.registration,
            dice(moved > 0, truth.labels > 0),
            dice(moved == TUMOUR, truth.labels == TUMOUR),
        )

    return register


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


@pytest.mark.parametrize(
    ("modality", "shift"), [("CT", (4, -6, 17)), ("MR", (0, 5, -12)), ("CT", (0, 0, 300))]
)
def test_a_breath_or_a_new_table_origin_is_followed(registered, modality, shift):
    portal, mask = liver_phantom(0, modality, "portal", **SIZE)
    affine = portal.geometry.affine.copy()
    affine[:3, 3] += shift
    found, liver, tumour = registered(
        replace(portal, geometry=Geometry(mask.labels.shape, affine)), mask.labels
    )
    assert found.method == "rigid" and found.shift_mm == pytest.approx(np.linalg.norm(shift), abs=1.5)
    assert liver > 0.97 and tumour > 0.9


def test_a_liver_that_breathing_bends_is_bent_back(registered):
    portal, mask = liver_phantom(0, "CT", "portal", **SIZE)
    places = np.indices(mask.labels.shape, float)
    places[0] += 3.5 * np.sin(places[2] / 12)  # by up to 16 mm
    voxels = np.rint(ndimage.map_coordinates(portal.voxels, places, order=1, mode="nearest"))
    labels = ndimage.map_coordinates(mask.labels, places, order=0)
    found, liver, tumour = registered(replace(portal, voxels=voxels), labels)
    assert found.method == "deformable"
    assert dice(labels > 0, mask.labels > 0) < 0.9 and liver > 0.94 and tumour > 0.8


def test_a_failure_names_its_cause(registered):
    portal, mask = liver_phantom(0, "CT", "portal", **SIZE)
    assert registered(portal, 0 * mask.labels)[0].problem == "no liver was found in it"


def test_half_a_liver_is_not_used(registered):
    portal, mask = liver_phantom(0, "CT", "portal", **SIZE)
    upper = slice(int(np.nonzero(mask.labels)[0].mean()), None)
    found, *_ = registered(some_slices(portal, upper), mask.labels[upper])
    assert (found.method, found.problem) == (None, "it does not cover the whole liver")


def test_outlines_that_do_not_meet_afterwards_fail_it(registered):
    portal, mask = liver_phantom(0, "CT", "portal", **SIZE)
    assert "overlap by only" in registered(portal, mask.labels[:, :, ::-1].copy())[0].problem
