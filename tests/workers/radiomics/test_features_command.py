"""`hepacs features`, as a user runs it."""

import json
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
import yaml
from typer.testing import CliRunner

from hepacs.domain.errors import InputError
from hepacs.imaging.files import read_image
from hepacs_workers.commands.features import app
from hepacs_workers.radiomics import default_settings
from tests.support.radiomics import assert_same, blob, grid, oracle, textured

SHAPE = (12, 24, 26)
PARAMETERS = """
# As people write them: blank sections, and settings that change nothing.
imageType:
  Original: {}
  LoG: {sigma: [2.0]}
  Wavelet:
featureClass:
  shape:
  firstorder: []
  glcm: [JointEntropy, Contrast]
setting:
  label: 2
  binWidth: 10
  resampledPixelSpacing: [1, 1, 1]
  interpolator: sitkBSpline
  correctMask: true
  weightingNorm:
voxelSetting:
  kernelRadius: 2
"""


def features(*arguments):
    return json.loads(
        CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False).stdout
    )


@pytest.fixture
def files(tmp_path):
    rng = np.random.default_rng(0)
    image, mask = tmp_path / "image.nii.gz", tmp_path / "mask.nii.gz"
    sitk.WriteImage(grid(SHAPE).image(textured(rng, SHAPE).astype(np.int16)), image)
    sitk.WriteImage(grid(SHAPE).image(1 + blob(rng, SHAPE).astype(np.uint8)), mask)
    return image, mask


def rewrite(mask, change):
    sitk.WriteImage(change(sitk.ReadImage(mask)), mask)


def test_the_command_prints_only_json_on_stdout(files):
    run = subprocess.run(
        [sys.executable, "-m", "hepacs", "features", *files, "--json"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert len(json.loads(run.stdout)) == 980
    assert "980 features of label 2, by hepacs with the default CT settings" in run.stderr


def test_a_parameter_file_gives_what_pyradiomics_gives_on_the_same_files(files, tmp_path):
    (tmp_path / "params.yaml").write_text(PARAMETERS, encoding="utf-8-sig")
    parameters = yaml.safe_load(PARAMETERS)
    parameters["imageType"]["Wavelet"] = {}
    assert_same(features(*files, "--params", tmp_path / "params.yaml"), oracle(*map(str, files), parameters))


def test_the_label_is_the_tumour_unless_told_or_alone(files):
    tumour = features(*files)
    assert features(*files, "--label", 2) == tumour != features(*files, "--label", 1)
    with pytest.raises(InputError, match=r"no label 3.*: 1, 2\."):
        features(*files, "--label", 3)
    rewrite(files[1], lambda mask: (mask == 2) * 255)
    assert features(*files) == tumour
    rewrite(files[1], lambda mask: mask * 0)
    with pytest.raises(InputError, match="mask is empty"):
        features(*files)


def test_a_converters_rounding_is_forgiven_and_a_real_offset_is_not(files):
    def moved(mask, by):
        mask.SetOrigin((np.array(mask.GetOrigin()) + by).tolist())
        return mask

    expected = features(*files)
    rewrite(files[1], lambda mask: moved(mask, 0.0001))
    assert features(*files) == expected
    rewrite(files[1], lambda mask: moved(mask, 5))
    with pytest.raises(InputError, match="does not lie on the grid"):
        features(*files)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("setting: [", "not valid YAML"),
        ("", "none of the sections"),
        ("settings: {binWidth: 5}", "parameter settings is not valid"),
        ("setting: {binWidth: wide}", "binWidth is not valid"),
        ("setting: {binWidth: .nan}", "binWidth is not valid"),
        ("featureClass: [shape]", "featureClass is not valid"),
        pytest.param("#" * 200_000, "over 100 kB", id="huge"),
    ],
)
def test_a_bad_parameter_file_is_named(files, tmp_path, text, message):
    (tmp_path / "params.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        features(*files, "--params", tmp_path / "params.yaml")


def test_a_real_tumour_mask(real_data):
    image, mask = (
        real_data / f"imaging/volumes/ct/{kind}Tr/lits_002.nii.gz" for kind in ("images", "labels")
    )
    volume = read_image(image, "CT")
    region = volume.geometry.image((sitk.GetArrayFromImage(sitk.ReadImage(mask)) == 2).astype(np.uint8))
    expected = oracle(volume.geometry.image(volume.voxels), region, default_settings("CT").model_dump())
    assert_same(features(image, mask, "--modality", "CT"), expected)
