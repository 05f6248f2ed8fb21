"""`hepacs run`, called in this process so that the models load once."""

import json
import shutil

import numpy as np
import pydicom
import pytest
from typer.testing import CliRunner

from hepacs.domain.errors import InputError
from hepacs.imaging.files import write_mask
from hepacs.imaging.volume import TUMOUR, Mask
from hepacs_workers.commands.run import app
from hepacs_workers.phantom import liver_phantom, write_study
from tests.support.site import SMALL, hepacs

REPORTS = {
    "seg.dcm",
    "measurements.dcm",
    "decision.dcm",
    "report.dcm",
    "report.pdf",
    "summary.dcm",
    "result.json",
    "anatomy.dcm",
    "surfaces.glb",
    "surfaces-stl.zip",
}


@pytest.fixture
def study(tmp_path):
    return write_study(tmp_path / "study", **SMALL)


@pytest.fixture
def run(tmp_path):
    def call(*options, folder=tmp_path / "study", status=0):
        arguments = [str(each) for each in (folder, "--out", tmp_path / "out", *options)]
        done = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return json.loads((tmp_path / "out/result.json").read_bytes())

    return call


def written(tmp_path):
    return {path.name for path in (tmp_path / "out").iterdir()}


def test_it_writes_every_report_and_the_public_keys(run, study, tmp_path):
    (tmp_path / "study/README.txt").write_text("Exported from the viewer.")
    result = run()
    assert written(tmp_path) == REPORTS
    assert (result["status"], result["reason"], result["patient_id"]) == ("done", None, "PHANTOM-1")
    assert len(result["source"]["sop_instance_uids"]) == len(study)
    mask = liver_phantom(**SMALL)[1]
    assert result["liver_volume_ml"] == pytest.approx(
        np.count_nonzero(mask.labels) * mask.geometry.voxel_ml, 0.15
    )
    assert result["lesions"][0]["long_axis_mm"] == pytest.approx(45, abs=10)
    assert result["recommendation"]["choice"] in ("provisional_AR", "provisional_NAR", "indeterminate")
    assert result["recommendation"]["evidence"] == "unvalidated"
    assert sum(each["volume_ml"] for each in result["segments"]) == pytest.approx(
        result["liver_volume_ml"], abs=0.1
    )
    (proposed,) = (each for each in result["resections"] if each["is_proposed"])
    assert {"VII", "VIII"} & set(result["lesions"][0]["segments"]) & set(proposed["segments"])
    assert result["anatomy"]["vein_problem"] == "there is no portal phase"
    assert result["recommendation"]["criteria"][2]["source"] == "image"
    horizons = {(each["endpoint"], each["months"]) for each in result["survival"]}
    assert horizons == {("OS", 36), ("RFS", 12), ("RFS", 24), ("RFS", 36)}


@pytest.mark.parametrize(
    ("row", "choice"),
    [("PHANTOM-1,no,no,2,A", "NAR"), ("PHANTOM-1,no,yes,2,A", "AR"), ("PHANTOM-1,no,yes,2,B", None)],
)
def test_a_reader_s_findings_settle_the_choice_within_the_paper_s_patients(run, study, tmp_path, row, choice):
    table = tmp_path / "clinical.csv"
    table.write_text(
        f"patient_id,unclear_border,satellites,expected_margin [cm],child_pugh\nOTHER,yes,yes,0.1,C\n{row}\n"
    )
    result = run("--clinical", table)
    assert (result["recommendation"] or {}).get("choice") == choice
    assert bool(result["survival"]) == bool(choice) and result["lesions"]


@pytest.mark.parametrize("with_liver", [True, False])
def test_a_person_s_mask_wins_and_is_kept_for_training(run, study, tmp_path, with_liver):
    mask = liver_phantom(**SMALL)[1]
    labels = mask.labels if with_liver else mask.labels * (mask.labels == TUMOUR)
    write_mask(Mask(labels, mask.geometry), tmp_path / "mask.nii.gz")
    result = run("--mask", tmp_path / "mask.nii.gz")
    drawn_ml = np.count_nonzero(labels == TUMOUR) * mask.geometry.voxel_ml
    assert [each["volume_ml"] for each in result["lesions"]] == [pytest.approx(drawn_ml, abs=0.1)]
    assert result["mask_source"] == "person" and result["liver_volume_ml"] > 800
    assert list((tmp_path / "out/training/ct/labelsTr").iterdir())


def test_no_lesion_is_a_finished_report_with_no_recommendation(run, study, tmp_path):
    write_mask(liver_phantom(tumour_mm=0, **SMALL)[1], tmp_path / "liver.nii.gz")
    result = run("--mask", tmp_path / "liver.nii.gz")
    assert (result["status"], result["recommendation"], result["survival"]) == ("done", None, [])
    assert written(tmp_path) >= REPORTS


def test_noise_gets_no_recommendation_and_no_earlier_report_stays_beside_it(run, study, tmp_path):
    run()
    noise = np.random.default_rng(0)
    for path in study:
        dataset = pydicom.dcmread(path)
        dataset.PixelData = noise.integers(-200, 300, (128, 128), np.int16).tobytes()
        dataset.save_as(path)
    result = run("--series", dataset.SeriesInstanceUID, status=3)
    assert (result["status"], result["recommendation"], result["lesions"]) == ("needs_review", None, [])
    assert written(tmp_path) & REPORTS == {"result.json"}


@pytest.mark.parametrize("cause", ["truncated", "missing", "not a DICOM file"])
def test_bad_input_is_named(run, study, tmp_path, cause):
    if cause == "truncated":
        study[-1].write_bytes(study[-1].read_bytes()[:-500])
    elif cause == "missing":
        study[20].unlink()
    else:
        shutil.rmtree(tmp_path / "study")
        (tmp_path / "study").mkdir()
        (tmp_path / "study/scan.dcm").write_text("A letter, not an image.")
    with pytest.raises(InputError, match=cause):
        run()
    assert json.loads((tmp_path / "out/result.json").read_bytes())["status"] == "failed"


def test_an_unknown_series_is_named_with_the_status_for_wrong_input(study, tmp_path):
    options = "--out", tmp_path / "out", "--series", "1.2.3"
    assert "series" in hepacs("run", tmp_path / "study", *options, status=2).stderr


def test_a_real_delayed_phase_is_analysed_only_when_named(run, real_series):
    folder = real_series("delayed_mr")
    refused = run(folder=folder, status=3)
    assert refused["recommendation"] is None
    result = run("--series", refused["series"][0]["series_instance_uid"], folder=folder)
    assert result["mask_evidence"] == "unvalidated" and 1000 < result["liver_volume_ml"] < 3000
