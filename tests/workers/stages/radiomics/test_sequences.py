from dataclasses import replace

import numpy as np
import pydicom
import pytest
from pydicom.uid import generate_uid

from hepacs.domain.errors import InputError
from hepacs.imaging.dicom.instances import read_instances
from hepacs.imaging.dicom.stacks import find_stacks
from hepacs.imaging.volume import TUMOUR, Geometry
from hepacs.models.registry import Registry
from hepacs_workers.phantom import liver_phantom, write_study
from hepacs_workers.stages.phases.classifier import name_phases
from hepacs_workers.stages.radiomics import sequences_needed
from hepacs_workers.stages.radiomics.mask_transfer import breathing_shift, perturbed, transferred

SMALL = {"matrix": 128, "slices": 40}


@pytest.fixture(scope="module")
def arterial():
    volume, mask = liver_phantom(0, "MR", **SMALL)
    return volume, mask.labels == TUMOUR


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def test_the_mask_follows_a_breath_onto_another_grid_and_contrast(arterial):
    volume, region = arterial
    portal, _ = liver_phantom(0, "MR", "portal", **SMALL)
    affine = portal.geometry.affine @ np.diag([1, 1, 2, 1])
    affine[:3, 3] += (3, -4, 11)
    moved = replace(portal, voxels=portal.voxels[::2], geometry=Geometry(region[::2].shape, affine))
    shift = breathing_shift(volume, region, moved)
    assert shift == pytest.approx((3, -4, 11), abs=2)
    assert dice(transferred(region, volume.geometry, shift, moved.geometry), region[::2]) > 0.9


def test_a_sequence_that_cuts_the_lesion_is_refused(arterial):
    volume, region = arterial
    middle = int(np.nonzero(region)[0].mean())
    with pytest.raises(InputError, match="whole lesion"):
        transferred(region, volume.geometry, np.zeros(3), replace(volume.geometry, shape=(middle, 128, 128)))


def test_the_second_mask_differs_as_a_readers_would(arterial):
    volume, region = arterial
    assert 0.85 < dice(perturbed(region, volume.geometry), region) < 0.99


def test_sequences_are_told_by_name_or_by_time(tmp_path):
    source = write_study(tmp_path / "source", modality="MR", matrix=32, slices=8)
    series = {
        "art": ("t1 vibe arterial", "100030", {}),
        "pre": ("t1 vibe", "095800", {}),
        "portal": ("t1 vibe", "100110", {}),
        "late": ("t1 vibe", "100330", {}),
        "moved": ("t1 vibe portal", "100111", {"FrameOfReferenceUID": generate_uid()}),
        "hbp": ("t1_vibe_20min", "102000", {}),
        "t2": ("t2 tse fs", "095000", {"EchoTime": 90}),
        "haste": ("t2 haste", "094900", {"EchoTime": 90}),
        "mrcp": ("space fs", "095200", {"EchoTime": 700}),
    }
    names, paths = {}, []
    for number, (name, (description, time, elements)) in enumerate(series.items()):
        names[uid := generate_uid()] = name
        for path in source:
            image = pydicom.dcmread(path)
            image.update(
                elements
                | {"SeriesInstanceUID": uid, "SOPInstanceUID": generate_uid(), "SeriesNumber": number}
            )
            image.update(
                {"SeriesDescription": description, "AcquisitionTime": time, "ContrastBolusAgent": "Primovist"}
            )
            paths.append(tmp_path / f"{name}-{path.name}")
            image.save_as(paths[-1])
    stacks = {names[stack.series_uid]: stack for stack in find_stacks(read_instances(paths)[0])}
    found = name_phases(stacks["art"], list(stacks.values()), {})
    assert {names[stack.series_uid]: phase for stack, phase in found.items()} == {
        "t2": "T2-weighted",
        "pre": "unenhanced",
        "portal": "portal venous",
        "late": "delayed",
        "hbp": "hepatobiliary",
    }


def test_as_shipped_no_other_sequence_is_read():
    assert sequences_needed(Registry().active(), "MR") == sequences_needed(Registry().active(), "CT") == []
