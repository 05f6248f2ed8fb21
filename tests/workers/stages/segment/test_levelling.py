from dataclasses import replace

import numpy as np
import pytest

from hepacs_workers.stages.segment.levelling import Correction, Levelling, measure_correction
from hepacs_workers.stages.segment.preprocessing import prepare
from hepacs_workers.stages.segment.search import find_liver
from tests.support.segmenters import LIVER_HU, grid, scene


def shown_to_the_network(volume, settings, levelling):
    """The middle slice, as the network gets it once the liver has been found."""
    preprocessing = settings.preprocessing.model_copy(update={"levelling": levelling, "pixel_mm": 1.5})
    batches = []

    def network(slices):
        batches.append(slices[:, 1])
        return np.stack([slices[:, 1] > 0.3, np.zeros_like(slices[:, 1])], axis=1)

    settings = settings.model_copy(update={"preprocessing": preprocessing})
    find_liver(prepare(volume, preprocessing), network, settings)
    assert max(batch.max() for batch in batches) <= (1.001 if volume.modality == "CT" else 1.5)
    return batches[1][len(batches[1]) // 2]


def liver_at(level_hu, noise_hu=0):
    volume, _ = scene(grid((14, 110, 170), (1.5, 1.5, 10.0)), tumours=())
    noise = np.random.default_rng(0).normal(0, noise_hu, volume.geometry.shape)
    voxels = np.where(volume.voxels == LIVER_HU, level_hu + noise, -100).astype(np.float32)
    return replace(volume, voxels=voxels)


def middle_of_liver(plane):
    row, column = np.argwhere(plane > 0.3).mean(axis=0).astype(int)
    return plane[row - 20 : row + 20, column - 20 : column + 20]


@pytest.mark.parametrize("level_hu", [50, 65, 100, 174, 190])
def test_every_liver_reaches_the_network_at_one_level(segmenter, level_hu):
    plane = shown_to_the_network(liver_at(level_hu), segmenter.settings, Levelling())
    assert middle_of_liver(plane).mean() == pytest.approx(0.65, abs=0.005)


@pytest.mark.parametrize("noise_hu", [12, 25])
def test_a_noisy_scan_is_smoothed_to_about_the_common_noise(segmenter, noise_hu):
    plane = shown_to_the_network(liver_at(90, noise_hu), segmenter.settings, Levelling())
    assert 0.015 < middle_of_liver(plane).std() < 0.036


@pytest.mark.parametrize(("level_hu", "expected"), [(60, 0.5), (174, 1.0)])
def test_a_bundle_without_levelling_keeps_its_fixed_window(segmenter, level_hu, expected):
    plane = shown_to_the_network(liver_at(level_hu), segmenter.settings, None)
    assert middle_of_liver(plane) == pytest.approx(expected)


def test_mr_is_not_levelled(segmenter):
    volume = replace(liver_at(300, 20), modality="MR")
    planes = [shown_to_the_network(volume, segmenter.settings, each) for each in (Levelling(), None)]
    np.testing.assert_array_equal(*planes)


def test_a_sliver_of_liver_corrects_nothing_and_a_black_one_is_not_amplified_without_end():
    slices, parenchyma = np.zeros((2, 20, 20), np.float32), np.zeros((2, 20, 20), bool)
    parenchyma[:, 5:8] = True
    assert measure_correction(slices, parenchyma, 1.5, Levelling()) == Correction()
    assert measure_correction(slices, np.ones_like(parenchyma), 1.5, Levelling()) == Correction(gain=1.6)
