"""Scans and masks in unusual forms, through the whole analysis with the shipped segmenter."""

import json

import numpy as np
import pytest

from hepacs.imaging.files import write_mask
from hepacs.imaging.volume import TUMOUR, Mask, Volume
from hepacs_workers.phantom import liver_phantom
from tests.support.encodings import images_of, save
from tests.support.shell import hepacs_here


@pytest.fixture(scope="module")
def phantom():
    return liver_phantom()


@pytest.fixture
def run(tmp_path):
    def call(images, *options, status=0):
        save(images, tmp_path / "study")
        printed = hepacs_here("run", tmp_path / "study", "--out", tmp_path / "out", *options, status=status)
        return printed if status == 2 else json.loads((tmp_path / "out/result.json").read_bytes())

    return call


def test_a_spacing_that_changes_below_the_liver_does_no_harm(run, phantom):
    volume, mask = phantom
    images = images_of(volume, ImagesInAcquisition=None)
    lower = images_of(volume, ImagesInAcquisition=None, SeriesInstanceUID=images[0].SeriesInstanceUID)[:7]
    for count, image in enumerate(lower, 1):
        image.StudyInstanceUID, image.PixelData = images[0].StudyInstanceUID, images[0].PixelData
        image.ImagePositionPatient[2] = round(images[0].ImagePositionPatient[2] - 9 * count, 2)
    result = run(lower + images)
    assert [verdict["part"] for verdict in result["series"] if verdict["chosen"]] == ["slices 8 to 63"]
    true_ml = np.count_nonzero(mask.labels) * mask.geometry.voxel_ml
    assert result["liver_volume_ml"] == pytest.approx(true_ml, rel=0.1)


def test_a_spacing_that_changes_in_the_livers_tip_waits_for_review(run, phantom):
    volume, mask = phantom
    change = max(np.flatnonzero(mask.labels.any(axis=(1, 2)))[0] + 5, 10)
    images = images_of(volume, ImagesInAcquisition=None)
    result = run(images[change % 2 : change : 2] + images[change:], status=3)
    assert "spacing changes within the liver" in result["reason"]


def test_front_and_back_swapped_waits_for_review(run, phantom):
    volume = phantom[0]
    images = images_of(Volume(volume.voxels[:, ::-1], volume.geometry, "CT"))
    assert (
        "front and back are swapped"
        in run(images, "--series", images[0].SeriesInstanceUID, status=3)["reason"]
    )


def test_a_low_energy_series_that_is_named_waits_for_review(run, phantom):
    images = images_of(phantom[0], SeriesDescription="Arterial 40 keV")
    assert "40 keV" in run(images, "--series", images[0].SeriesInstanceUID, status=3)["reason"]


def test_a_tumour_with_the_livers_label_is_not_a_liver_without_lesions(run, tmp_path):
    volume, mask = liver_phantom(tumour_mm=100, matrix=128, slices=40)
    write_mask(Mask((mask.labels == TUMOUR).astype(np.uint8), mask.geometry), tmp_path / "mask.nii")
    assert "give that the label 2" in run(images_of(volume), "--mask", tmp_path / "mask.nii", status=2)
