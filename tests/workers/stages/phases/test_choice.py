from dataclasses import replace

import numpy as np
import pytest
from pydicom import uid

from hepacs.domain.result import Status
from hepacs.imaging.dicom.instances import files_in
from hepacs_workers.phantom import PHASES
from tests.support.encodings import as_one_series, edited, images_of, new_study, save, turned
from tests.support.vendor_studies import (
    VENDORS,
    TrueSegmenter,
    chosen_in,
    clock,
    scan,
    some_slices,
    vendor_study,
)

SILENT = {"SeriesDescription": "dyn", "ContrastBolusStartTime": None, "ContrastBolusAgent": None}
"""Headers that leave the choice to the pixels and the order."""


@pytest.fixture
def choose(tmp_path):
    def run(*series, segment=None, **options):
        save([image for each in series for image in each], tmp_path)
        return chosen_in(files_in(tmp_path), segment or TrueSegmenter(), **options)

    return run


@pytest.fixture
def series():
    study = new_study()

    def make(phase, modality="CT", volume=None, **elements):
        return images_of(volume or scan(modality, phase), phase, study, **SILENT | elements)

    return make


def is_phase(choice, phase, modality="CT"):
    assert choice.status is Status.DONE, choice.reason
    return np.array_equal(choice.volume.voxels, scan(modality, phase).voxels)


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_whole_examination(choose, vendor):
    images, arterial = vendor_study(vendor)
    segment = TrueSegmenter()
    choice = choose(images, segment=segment)
    assert is_phase(choice, "arterial", "MR")
    assert set(choice.stack.source().sop_instance_uids) == {image.SOPInstanceUID for image in arterial}
    assert {verdict.series_instance_uid for verdict in choice.verdicts} == {
        i.SeriesInstanceUID for i in images
    }
    assert len({verdict.series_instance_uid for verdict in choice.verdicts}) >= 20
    assert sum(verdict.chosen for verdict in choice.verdicts) == 1
    assert {"unenhanced", "portal venous", "T2-weighted"} <= set(choice.study.stacks)
    assert segment.calls <= 2


@pytest.mark.parametrize("modality", ["CT", "MR"])
def test_the_late_arterial_of_several_without_any_times(choose, series, modality):
    choice = choose(*(series(phase, modality, AcquisitionTime=None) for phase in PHASES))
    assert is_phase(choice, "arterial", modality)
    looks = ["unenhanced", "early arterial", "late arterial", "portal venous"]
    assert all(look in verdict.reason for look, verdict in zip(looks, choice.verdicts[:4], strict=True))
    named = ["unenhanced", None, "late arterial", "portal venous", "delayed"]
    assert [verdict.phase for verdict in choice.verdicts] == named


@pytest.mark.parametrize("modality", ["CT", "MR"])
@pytest.mark.parametrize("phase", PHASES)
def test_one_series_alone_is_judged_by_its_pixels(choose, series, modality, phase):
    choice = choose(series(phase, modality))
    assert choice.status is (Status.DONE if "arterial" in phase else Status.SKIPPED), choice.reason
    assert (choice.stack is None) == (choice.status is Status.SKIPPED)


@pytest.mark.parametrize("modality", ["CT", "MR"])
@pytest.mark.parametrize("phase", ["unenhanced", "portal"])
def test_a_name_and_a_delay_do_not_make_a_phase_arterial(choose, series, modality, phase):
    labels = {
        "SeriesDescription": "Arterial",
        "ContrastBolusStartTime": "100000",
        "AcquisitionTime": "100030",
    }
    choice = choose(series(phase, modality, **labels))
    assert (choice.status, choice.stack) == (Status.NEEDS_REVIEW, None)


@pytest.mark.parametrize("phase", ["unenhanced", "portal"])
def test_a_fatty_liver_under_strong_contrast_is_not_arterial(choose, series, phase):
    volume, before = scan("CT", phase), scan("CT", "unenhanced").voxels
    parenchyma = (TrueSegmenter()(volume).mask.labels == 1) & (scan("CT", "portal").voxels < 135)
    voxels = np.rint(before + 1.6 * (volume.voxels - before) * (before > 0) - 65 * parenchyma)
    assert choose(series(phase, volume=replace(volume, voxels=voxels))).status is Status.SKIPPED


@pytest.mark.parametrize(
    ("elements", "doubt"),
    [
        ({"SeriesDescription": "Portal venous"}, "names another phase"),
        ({"ContrastBolusStartTime": "100000", "AcquisitionTime": "100130"}, "90 s after the injection"),
        ({"MRAcquisitionType": "2D"}, "inflow"),
    ],
)
def test_headers_that_contradict_the_pixels_need_review(choose, series, elements, doubt):
    choice = choose(series("arterial", "MR", **elements))
    assert choice.status is Status.NEEDS_REVIEW
    assert doubt in choice.reason


def test_a_weak_arterial_phase_needs_its_timing_to_confirm_it(choose, series):
    arterial, before = scan("MR", "arterial"), scan("MR", "unenhanced")
    weak = replace(arterial, voxels=np.rint(0.55 * arterial.voxels + 0.45 * before.voxels))
    assert choose(series("arterial", volume=weak)).status is Status.NEEDS_REVIEW
    choice = choose(series("portal", "MR"))
    assert np.array_equal(choice.volume.voxels, weak.voxels)
    assert "a venous phase follows 37 s later" in choice.reason


def test_an_unlabelled_subtraction_does_not_win(choose, series):
    arterial = scan("MR", "arterial")
    difference = replace(arterial, voxels=np.abs(arterial.voxels - scan("MR", "unenhanced").voxels))
    alone = choose(series("arterial", volume=difference, AcquisitionTime="100540"), series("portal", "MR"))
    assert (alone.status, "subtraction" in alone.reason) == (Status.NEEDS_REVIEW, True)
    assert is_phase(choose(series("arterial", "MR")), "arterial", "MR")


@pytest.mark.parametrize(("order", "flips"), [((0, 1, 2), (0, 2)), ((0, 2, 1), (1,)), ((1, 0, 2), (0,))])
def test_the_phase_is_seen_in_any_plane(choose, series, order, flips):
    made = [series(phase, volume=turned(scan("CT", phase), order, flips)) for phase in ("portal", "arterial")]
    assert choose(*made).stack.series_uid == made[1][0].SeriesInstanceUID


def test_the_soft_axial_reconstruction_of_the_whole_liver_wins(choose, series):
    arterial = scan("CT", "arterial")
    wanted = series("arterial", ConvolutionKernel="B30f")
    others = [
        series("arterial", ConvolutionKernel="B70f", SeriesNumber=7),
        series("arterial", volume=some_slices(arterial, slice(0, None, 2)), SeriesNumber=8),
        series("arterial", volume=some_slices(arterial, slice(12, None)), AcquisitionTime=clock(340)),
    ]
    assert choose(wanted, *others).stack.series_uid == wanted[0].SeriesInstanceUID


@pytest.mark.parametrize("vouching", ["arterial_only", "named_series"])
def test_a_word_is_taken_for_one_phase_without_segmenting(choose, series, vouching):
    images, segment = series("delayed"), TrueSegmenter()
    word = True if vouching == "arterial_only" else images[0].SeriesInstanceUID
    assert is_phase(choice := choose(images, segment=segment, **{vouching: word}), "delayed")
    assert (choice.study.source.phase, choice.study.source.phase_checked) == ("arterial", False)
    assert segment.calls == 0


def test_phases_under_one_uid_are_chosen_among_even_when_vouched_for(choose, series):
    images = as_one_series(*map(series, ("unenhanced", "arterial", "portal")))
    named = images[0].SeriesInstanceUID
    assert is_phase(choose(images, arterial_only=True), "arterial")
    assert is_phase(choose(named_series=named), "arterial")
    assert is_phase(choose(named_series=named, named_part="acquisition 4"), "portal")
    assert choose(named_series="1.2.3").status is Status.FAILED


def test_several_vouched_phases_with_no_arterial_need_review(choose, series):
    assert choose(series("unenhanced"), series("portal"), arterial_only=True).status is Status.NEEDS_REVIEW


def test_a_router_cannot_vouch_for_a_t2(choose, series):
    choice = choose(series("arterial", "MR", EchoTime=90), arterial_only=True)
    assert choice.status is Status.SKIPPED
    assert "T2-weighted" in choice.reason


def _lose_a_slice(paths):
    paths[9].unlink()


def _cut_pixels(paths):
    paths[-1].write_bytes(paths[-1].read_bytes()[:-999])


def _cut_header(paths):
    paths[-1].write_bytes(paths[-1].read_bytes()[:600])


def _cut_all(paths):
    for path in paths:
        _cut_pixels([path])


def _keep_a_few(paths):
    for path in paths[3:]:
        path.unlink()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (_lose_a_slice, "1 slice is missing"),
        (_cut_pixels, "truncated"),
        (_cut_header, "truncated"),
        (_cut_all, "truncated"),
        (_keep_a_few, "slices are missing"),
    ],
)
def test_a_broken_arterial_series_has_no_stand_in(tmp_path, choose, series, damage, cause):
    damage(save(series("arterial"), tmp_path))
    alone = choose(arterial_only=True)
    for choice in (alone, choose(series("early_arterial"), series("portal"))):
        assert (choice.status, choice.stack) == (Status.FAILED, None)
        assert cause in choice.reason


@pytest.mark.parametrize("damage", [_lose_a_slice, _cut_pixels, _cut_all, _keep_a_few])
def test_another_broken_phase_stops_nothing(tmp_path, choose, series, damage):
    damage(save(series("portal"), tmp_path))
    choice = choose(series("arterial"))
    assert is_phase(choice, "arterial")
    assert "cannot be used" in choice.verdicts[1].reason


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("other", ["early_arterial", "portal"])
@pytest.mark.parametrize("length", [0, 200])
def test_a_series_too_damaged_to_know_has_no_stand_in(tmp_path, choose, series, other, length):
    for path in save(series("arterial"), tmp_path):
        path.write_bytes(path.read_bytes()[:length])
    intact = series(other)
    for choice in (choose(intact), choose(arterial_only=True)):
        assert (choice.status, choice.stack) == (Status.NEEDS_REVIEW, None)
        assert "more, which cannot be read" in choice.reason
    assert is_phase(choose(named_series=intact[0].SeriesInstanceUID), other)


def test_stray_files_stop_nothing(tmp_path, choose, series):
    (tmp_path / "README.txt").write_text("Exported by the viewer")
    (tmp_path / "result.json").write_text("{}")
    classes = (uid.ComprehensiveSRStorage, uid.SegmentationStorage, uid.SecondaryCaptureImageStorage)
    strays = [edited(series("portal")[:1], SOPClassUID=each, PatientID="other") for each in classes]
    directory = edited(
        series("portal")[:1], SOPClassUID=uid.MediaStorageDirectoryStorage, SeriesInstanceUID=None
    )
    choice = choose(series("arterial"), directory, *strays)
    assert is_phase(choice, "arterial")
    assert sum("not a CT or MR image" in verdict.reason for verdict in choice.verdicts) == 3


@pytest.mark.parametrize(
    ("other", "words"), [({"PatientID": "P2"}, "2 patients"), ({"StudyInstanceUID": "1.2.3"}, "2 studies")]
)
def test_two_patients_or_studies_are_never_mixed(choose, series, other, words):
    arterial = series("arterial")
    choice = choose(arterial, series("portal", **other))
    assert (choice.status, choice.stack) == (Status.NEEDS_REVIEW, None)
    assert words in choice.reason
    assert "P2" not in choice.reason
    assert is_phase(choose(named_series=arterial[0].SeriesInstanceUID), "arterial")


@pytest.mark.parametrize("modality", ["CT", "MR"])
@pytest.mark.parametrize("spread", [0, 300])
def test_blank_images_and_noise_are_not_arterial(choose, series, modality, spread):
    volume = scan(modality, "arterial")
    noise = np.abs(np.random.default_rng(0).normal(0, spread, volume.voxels.shape)).round()
    assert choose(series("arterial", volume=replace(volume, voxels=noise))).status is Status.SKIPPED


def test_a_scan_without_a_liver_is_skipped(choose, series):
    def no_liver(volume):
        segmentation = TrueSegmenter()(volume)
        segmentation.mask.labels[:] = 0
        return segmentation

    choice = choose(series("arterial"), series("portal"), segment=no_liver)
    assert (choice.status, choice.reason) == (Status.SKIPPED, "No liver was found in any series.")


def test_too_many_volumes_are_not_measured(choose, series, monkeypatch):
    monkeypatch.setattr("hepacs_workers.stages.phases.choice.MAX_CANDIDATES", 1)
    choice = choose(series("arterial"), series("portal"))
    assert choice.status is Status.NEEDS_REVIEW
    assert "over the limit" in choice.reason


def test_nothing_at_all(choose):
    assert choose().status is Status.SKIPPED


MPR = {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MPR"], "SliceThickness": 3}


@pytest.mark.parametrize("number", [1, 9])
@pytest.mark.parametrize("elements", [{"SeriesDescription": "40 keV"}, {"SeriesDescription": "70keV"}, MPR])
def test_the_conventional_original_goes_before_what_was_made_from_it(choose, series, number, elements):
    original = series("arterial", SeriesNumber=5, AcquisitionNumber=None)
    choice = choose(original, series("arterial", SeriesNumber=number, AcquisitionNumber=None, **elements))
    assert choice.stack.series_uid == original[0].SeriesInstanceUID


def test_an_axial_reformat_serves_when_nothing_better_exists(choose, series):
    assert is_phase(choose(series("arterial", **MPR), series("portal")), "arterial")
