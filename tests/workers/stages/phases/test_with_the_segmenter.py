"""The choice on real scans, and on the phantom, with the segmenter that ships."""

import numpy as np
import pytest

from hepacs.domain.result import Status
from hepacs.imaging.dicom.elements import integer
from hepacs.imaging.dicom.instances import files_in, read_instances
from hepacs.imaging.volume import TUMOUR
from hepacs.models.registry import Registry
from hepacs_workers.phantom import liver_phantom, write_study
from hepacs_workers.stages.segment import Segmenter
from tests.support.vendor_studies import chosen_in


@pytest.fixture(scope="module")
def segment(tmp_path_factory):
    segmenter, known = (
        Segmenter(Registry(tmp_path_factory.mktemp("models")).find("segmenter"), "cpu"),
        {},
    )

    def once(volume):
        key = volume.geometry.shape, volume.voxels[len(volume.voxels) // 2].tobytes()
        if key not in known:
            known[key] = segmenter.segment(volume)
        return known[key]

    return once


@pytest.fixture(scope="module")
def read(real_series):
    def instances(*names, acquisition=None):
        found, problems = read_instances(path for name in names for path in files_in(real_series(name)))
        assert not problems
        return [
            each.path for each in found if acquisition in (None, integer(each.header, "AcquisitionNumber"))
        ]

    return instances


@pytest.mark.parametrize(
    ("names", "options"),
    [(["hcc_ct"], {}), (["hcc_ct", "unenhanced_ct"], {}), (["hcc_ct"], {"arterial_only": True})],
)
def test_the_arterial_acquisition_of_the_hcc_ct(read, segment, names, options):
    choice = chosen_in(read(*names), segment, **options)
    assert choice.status is Status.DONE, choice.reason
    assert (choice.stack.part, choice.volume.voxels.shape) == ("acquisition 2", (75, 512, 512))
    named = ["unenhanced", "late arterial", "portal venous"]
    assert [verdict.phase for verdict in choice.verdicts] == named[-len(names) - 1 :]


def test_the_arterial_acquisition_alone(read, segment):
    choice = chosen_in(read("hcc_ct", acquisition=2), segment)
    assert choice.status is Status.DONE, choice.reason


@pytest.mark.parametrize(
    ("name", "acquisition"), [("hcc_ct", 3), ("unenhanced_ct", None), ("delayed_mr", None)]
)
def test_other_phases_are_not_passed_off(read, segment, name, acquisition):
    choice = chosen_in(read(name, acquisition=acquisition), segment)
    assert (choice.status, choice.stack) == (Status.SKIPPED, None)
    assert "No arterial phase was found" in choice.reason


def test_the_delayed_mr_is_taken_on_somebodys_word(read, segment):
    instances = read("delayed_mr")
    for word in (
        {"arterial_only": True},
        {"named_series": read_instances(instances[:1])[0][0].header.SeriesInstanceUID},
    ):
        source = chosen_in(instances, segment, **word).stack.source()
        assert (len(source.sop_instance_uids), source.contrast, source.generated) == (
            88,
            "extracellular",
            False,
        )


def test_scans_of_a_test_object_are_skipped(real_data, segment):
    for maker in ("Philips", "Siemens"):
        instances = files_in(real_data / "imaging/dicom/enhanced_mr_phantom" / maker)
        assert chosen_in(instances, segment).status is Status.SKIPPED


@pytest.mark.parametrize("modality", ["CT", "MR"])
def test_the_default_phantom_is_chosen_and_segmented(tmp_path, segment, modality):
    choice = chosen_in(write_study(tmp_path, modality=modality), segment)
    assert choice.status is Status.DONE, choice.reason
    truth, found = liver_phantom(0, modality)[1].labels, segment(choice.volume)
    assert _dice(found.mask.labels > 0, truth > 0) > 0.9
    assert _dice(found.lesion_map == 1, truth == TUMOUR) > 0.6


def _dice(one, other):
    return 2 * np.count_nonzero(one & other) / (one.sum() + other.sum())
