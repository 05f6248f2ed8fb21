"""What extraction promises besides PyRadiomics's values."""

import json
import multiprocessing
import sys
import tracemalloc

import numpy as np
import pytest

from hepacs.domain.errors import InputError
from hepacs.domain.result import Features
from hepacs.imaging.volume import Volume
from hepacs_workers.radiomics import RadiomicsSettings, default_settings, extract_features, warm_up
from tests.support.radiomics import assert_same, blob, grid, textured

SHAPE = (14, 24, 26)


def scan(modality="CT"):
    rng = np.random.default_rng(0)
    return Volume(textured(rng, SHAPE, 400), grid(SHAPE), modality), blob(rng, SHAPE)


@pytest.mark.parametrize("modality", ["CT", "MR"])
def test_defaults_give_980_useful_values_and_settings_that_survive_json(modality):
    features = extract_features(*scan(modality))
    assert len(features.values) == 980
    assert None not in features.values.values()
    entropies = [value for name, value in features.values.items() if name.endswith("firstorder_Entropy")]
    assert len(entropies) == 14
    assert min(entropies) > 2
    assert (features.engine, features.degenerate) == ("hepacs", [])
    assert Features.model_validate_json(features.model_dump_json()) == features
    assert RadiomicsSettings(**json.loads(json.dumps(features.settings))) == default_settings(modality)


def test_mr_features_do_not_depend_on_the_scanners_units():
    volume, region = scan("MR")
    rescaled = Volume(volume.voxels * 37 + 1000, volume.geometry, "MR")
    assert_same(extract_features(rescaled, region).values, extract_features(volume, region).values)


def test_values_worked_out_on_paper():
    voxels = np.array([[[1, 1, 2], [1, 3, 2]]], np.float32)
    volume = Volume(voxels, grid(voxels.shape, (1, 2, 3)), "CT")
    values = extract_features(volume, voxels > 0, RadiomicsSettings(setting={"binWidth": 1})).values
    assert values["original_shape_VoxelVolume"] == pytest.approx(36)
    assert values["original_firstorder_Energy"] == pytest.approx(20)
    assert values["original_glszm_LargeAreaEmphasis"] == pytest.approx((9 + 4 + 1) / 3)
    assert values["original_gldm_LargeDependenceEmphasis"] == pytest.approx((3 * 9 + 2 * 4 + 1) / 6)
    assert values["original_glrlm_RunPercentage"] == pytest.approx((5 + 4 + 6 + 5) / 24)


def ellipsoid_features(axes, modality):
    """The same anatomy, whichever way the grid samples it."""
    shape = (30, 90, 60)
    geometry = grid(shape, (0.9, 0.9, 1.6), axes, origin=(0, 0, 0))
    points = (np.moveaxis(np.indices(shape)[::-1], 0, -1) - (29.7, 44.6, 14.8)) @ geometry.affine[:3, :3].T
    voxels = 100 + 30 * np.sin(points[..., 1] / 3) + 2 * points[..., 2]
    region = np.linalg.norm(points / (12, 20, 16), axis=-1) <= 1
    return extract_features(Volume(voxels.astype(np.float32), geometry, modality), region).values


@pytest.mark.parametrize("modality", ["CT", "MR"])
@pytest.mark.parametrize("depth", [1, -1])
def test_a_tilted_gantry_gives_the_features_of_the_anatomy(modality, depth):
    tilt = np.radians(28)
    sheared = ellipsoid_features(
        np.array([[1, 0, 0], [0, 1, np.sin(tilt)], [0, 0, depth * np.cos(tilt)]]), modality
    )
    assert sheared["original_shape_MeshVolume"] == pytest.approx(4 / 3 * np.pi * 12 * 20 * 16, rel=0.02)
    for name, radius in (("Major", 20), ("Minor", 16), ("Least", 12)):
        assert sheared[f"original_shape_{name}AxisLength"] == pytest.approx(4 * radius / np.sqrt(5), rel=0.02)
    if modality == "CT":
        upright = ellipsoid_features(None, modality)
        for name in (
            "gradient_firstorder_Mean",
            "original_firstorder_Variance",
            "original_gldm_DependenceEntropy",
        ):
            assert sheared[name] == pytest.approx(upright[name], rel=0.03)


def test_a_constant_lesion_is_flagged_though_resampling_gives_it_a_texture():
    volume, region = scan()
    volume.voxels[region] = 80
    assert len(extract_features(volume, region).degenerate) == 14


@pytest.mark.parametrize("modality", ["CT", "MR"])
def test_a_scan_of_two_slices_is_interpolated_within_its_range(modality):
    voxels = textured(np.random.default_rng(0), (2, 14, 13))
    volume = Volume(voxels, grid(voxels.shape, (0.5, 0.5, 5)), modality)
    values = extract_features(volume, np.ones(voxels.shape, bool)).values
    assert 200 < values["original_firstorder_Range"] < 800


def test_undefined_values_are_none():
    volume, region = scan()
    volume.voxels[:] = 0
    values = extract_features(volume, region).values
    assert values["original_firstorder_Mean"] == 0
    assert values["exponential_firstorder_Mean"] is None


@pytest.mark.parametrize("engine", ["hepacs", "pyradiomics"])
@pytest.mark.parametrize(
    ("at", "message"),
    [(np.s_[:0], "empty"), (np.s_[5, 5, 5], "single voxel"), (np.s_[5, 5, 3:9], "line|too few")],
)
def test_regions_too_small_are_refused(engine, at, message):
    if engine == "pyradiomics":
        pytest.importorskip("radiomics")
    region = np.zeros(SHAPE, bool)
    region[at] = True
    with pytest.raises(InputError, match=message):
        extract_features(scan()[0], region, engine=engine)


@pytest.mark.parametrize("engine", ["hepacs", "pyradiomics"])
@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"binWidth": 10}, "grey levels, over the limit of 1024"),
        ({"binCount": 10**9}, "grey levels"),
        ({"resampledPixelSpacing": [0.01, 0.01, 0.01]}, "million voxels"),
        ({"binWidth": -1}, "binWidth is not valid"),
        ({"resampledPixelSpacing": [1, 1]}, "resampledPixelSpacing is not valid"),
        ({"minimumROISize": 10**6, "binCount": 8}, "minimumROISize|too small"),
        ({"resegmentRange": [-9, -8], "binCount": 8}, "resegmentRange|Resegmentation"),
    ],
)
def test_settings_that_cannot_work_are_refused(engine, setting, message):
    if engine == "pyradiomics":
        pytest.importorskip("radiomics")
    volume, region = scan("MR")
    volume.voxels[:] *= 50
    with pytest.raises(InputError, match=message):
        extract_features(volume, region, RadiomicsSettings(setting=setting), engine)


def test_broken_images_are_refused():
    volume, region = scan("MR")
    with pytest.raises(InputError, match="shape"):
        extract_features(volume, region[1:])
    with pytest.raises(InputError, match="blank"):
        extract_features(Volume(np.zeros(SHAPE, np.float32), volume.geometry, "MR"), region)
    volume.voxels[0, 0, 0] = np.nan
    for modality in ("CT", "MR"):
        with pytest.raises(InputError, match="not finite"):
            extract_features(Volume(volume.voxels, volume.geometry, modality), region)


def test_the_two_engines_agree_and_say_who_they_are():
    pytest.importorskip("radiomics")
    ours, theirs = extract_features(*scan("MR")), extract_features(*scan("MR"), engine="pyradiomics")
    assert (ours.engine, theirs.engine) == ("hepacs", "pyradiomics")
    assert ours.settings == theirs.settings
    assert_same(ours.values, theirs.values)


def test_what_the_kernels_lack_goes_to_pyradiomics():
    pytest.importorskip("radiomics")
    features = extract_features(*scan(), RadiomicsSettings(setting={"distances": [1, 2]}))
    assert (features.engine, len(features.values)) == ("pyradiomics", 107)
    with pytest.raises(InputError, match="binWidht"):
        extract_features(*scan(), RadiomicsSettings(setting={"binWidht": 5}))


def test_without_pyradiomics_the_message_names_the_gap_and_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "radiomics", None)
    with pytest.raises(InputError, match=r"setting gldm_a.*not installed.*pyradiomics==3\.0\.1"):
        extract_features(*scan(), RadiomicsSettings(setting={"gldm_a": 1}))
    assert extract_features(*scan(), RadiomicsSettings(setting={"gldm_a": 0})).engine == "hepacs"


def test_threads_give_the_same_values_in_a_forked_child(monkeypatch):
    alone = extract_features(*scan())
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 3)
    warm_up()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(extract_features, scan()).get(timeout=120) == alone


@pytest.mark.parametrize("modality", ["CT", "MR"])
def test_memory_follows_the_lesion_and_not_the_scan(modality):
    warm_up()
    shape = (300, 512, 512)
    voxels = np.broadcast_to(textured(np.random.default_rng(0), shape[1:]), shape)
    region = np.zeros(shape, bool)
    region[20:40, 100:125, 100:125] = True
    tracemalloc.start()
    extract_features(Volume(voxels, grid(shape, (0.8, 0.8, 1.1)), modality), region)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
