"""hepacs's kernels give PyRadiomics's values."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from hepacs.imaging.files import read_image
from hepacs.imaging.volume import Geometry
from hepacs_workers.radiomics import RadiomicsSettings, default_settings, extract_from_array
from tests.support.radiomics import assert_same, blob, grid, oracle, textured

pytest.importorskip("radiomics")

SHAPE = (13, 22, 25)
ALL_IMAGES = default_settings("CT").imageType
CLASSES = default_settings("CT").featureClass
ONE_MM = {"resampledPixelSpacing": [1, 1, 1]}


def check(voxels, geometry, region, chosen):
    features = extract_from_array(voxels, geometry, region, chosen)
    assert features.engine == "hepacs"
    images = geometry.image(voxels), geometry.image(region.astype(np.uint8))
    assert_same(features.values, oracle(*images, features.settings))
    return features


@settings(max_examples=8)
@given(
    st.integers(0, 2**32),
    st.sampled_from(["CT", "MR"]),
    st.tuples(st.floats(0.55, 1.4), st.floats(0.55, 1.4), st.floats(0.8, 3)),
    st.integers(0, 4),
)
def test_the_980_features_of_random_masks(seed, modality, spacing, margin):
    rng = np.random.default_rng(seed)
    geometry = grid(SHAPE, spacing, Rotation.random(rng=rng).as_matrix() * rng.choice([-1, 1]))
    features = check(textured(rng, SHAPE), geometry, blob(rng, SHAPE, margin), default_settings(modality))
    assert len(features.values) == 980


@pytest.mark.parametrize("modality", ["CT", "MR"])
@pytest.mark.parametrize("spacing", [(1, 1, 1), (1, 1, 3), (0.7, 0.7, 3), (0.5, 0.5, 2.5), (2, 2, 1.5)])
def test_grids_whose_samples_fall_on_or_midway_between_voxels(modality, spacing):
    rng, shape = np.random.default_rng(1), (7, 12, 13)
    check(textured(rng, shape, 400), grid(shape, spacing), blob(rng, shape, 0), default_settings(modality))


@pytest.mark.parametrize(
    ("kind", "setting"),
    [
        (np.int16, {}),
        (np.int16, ONE_MM),
        (np.uint8, ONE_MM | {"binCount": 16}),
        (np.float32, {"binWidth": 7.3, "preCrop": True, "padDistance": 1, "wavelet": "db4"}),
        (np.float64, {"resampledPixelSpacing": [1.5, 1.5, 0], "force2D": True, "gradientUseSpacing": False}),
        (np.int16, {"force2D": True, "force2Ddimension": 2, "binCount": 20, "voxelArrayShift": 50}),
        (np.int16, {"normalize": True, "normalizeScale": 100, "binCount": 32}),
        (np.float32, ONE_MM | {"normalize": True, "normalizeScale": 50, "removeOutliers": 2, "binWidth": 5}),
        (np.float32, ONE_MM | {"interpolator": "sitkLinear", "resegmentRange": [0, 150]}),
        (np.float32, {"resegmentRange": [-1, 2], "resegmentMode": "sigma", "resegmentShape": True}),
        (np.int16, {"resegmentRange": [0.3], "resegmentMode": "relative"}),
    ],
)
def test_parameter_files(kind, setting):
    rng = np.random.default_rng(2)
    voxels = textured(rng, SHAPE)
    voxels = (voxels.clip(0, 255) if kind is np.uint8 else voxels).astype(kind)
    images = ALL_IMAGES | {"LoG": {"sigma": [1.0, 2]}, "Square": {"binWidth": 10}}
    chosen = RadiomicsSettings(setting=setting, imageType=images, featureClass=CLASSES)
    check(voxels, grid(SHAPE), blob(rng, SHAPE), chosen)


@pytest.mark.parametrize("setting", [{}, {"binWidth": 3}, {"binWidth": 5000}, ONE_MM | {"binCount": 64}])
def test_every_class_with_glcm(setting):
    rng = np.random.default_rng(3)
    features = check(
        textured(rng, SHAPE, 600), grid(SHAPE), blob(rng, SHAPE), RadiomicsSettings(setting=setting)
    )
    assert len(features.values) == 107


def test_features_that_come_only_by_name():
    rng = np.random.default_rng(4)
    classes = {
        "shape": ["Compactness1", "Compactness2", "SphericalDisproportion"],
        "firstorder": ["StandardDeviation"],
    }
    check(textured(rng, SHAPE), grid(SHAPE), blob(rng, SHAPE), RadiomicsSettings(featureClass=classes))


def test_the_mesh_of_every_way_to_fill_a_cube():
    region = np.zeros((4, 48, 48), bool)
    for cube, corners in enumerate(itertools.product((False, True), repeat=8)):
        row, column = 3 * np.array(divmod(cube, 16))
        region[1:3, row : row + 2, column : column + 2] = np.reshape(corners, (2, 2, 2))
    chosen = RadiomicsSettings(featureClass={"shape": []})
    check(np.ones(region.shape, np.float32), grid(region.shape), region, chosen)


@pytest.mark.parametrize(
    "voxels",
    [
        [(6, 9, 9), (6, 10, 10)],
        [(6, 9, 9), (6, 9, 10), (6, 10, 9), (6, 10, 10)],
        [(2, 3, 4), (5, 6, 7), (5, 6, 12), (9, 1, 2)],
    ],
)
@pytest.mark.parametrize("setting", [{}, ONE_MM])
def test_regions_of_a_few_voxels(voxels, setting):
    region = np.zeros(SHAPE, bool)
    region[tuple(np.transpose(voxels))] = True
    chosen = RadiomicsSettings(
        setting=setting, featureClass={k: v for k, v in CLASSES.items() if k != "shape"}
    )
    check(textured(np.random.default_rng(5), SHAPE), grid(SHAPE, (1.1, 1.2, 2)), region, chosen)


@pytest.mark.parametrize("setting", [{}, {"binCount": 64}])
def test_a_constant_lesion_has_pyradiomics_values_and_is_flagged(setting):
    region = blob(np.random.default_rng(6), SHAPE)
    voxels = np.where(region, 80, 20).astype(np.float32)
    assert check(voxels, grid(SHAPE), region, RadiomicsSettings(setting=setting)).degenerate == ["original"]


@pytest.mark.parametrize(("series", "part"), [("sparse_ct", np.s_[45:75]), ("delayed_mr", np.s_[25:55])])
def test_real_images(real_series, series, part):
    volume = read_image(real_series(series))
    voxels = volume.voxels[part, 100:300, 80:280]
    z, y, x = np.ogrid[:30, :200, :200]
    spacing = volume.geometry.spacing
    region = ((z - 14) * spacing[2]) ** 2 + ((y - 95) * spacing[1]) ** 2 + (
        (x - 90) * spacing[0]
    ) ** 2 < 16**2
    check(voxels, Geometry(voxels.shape, volume.geometry.affine), region, default_settings(volume.modality))
