import datetime as dt
from typing import get_args

import numpy as np
import pydicom
import pytest
from pydicom import uid
from scipy import ndimage

from hepacs.domain.errors import InputError
from hepacs.imaging.dicom.pixels import load_volume
from hepacs_workers.phantom import Look, liver_phantom, write_study
from tests.support.encodings import stacks_in, transcode
from tests.support.reports import dciodvfy_errors

SMALL = {"matrix": 96, "slices": 24}


def test_a_seed_is_one_patient():
    volume, mask = liver_phantom(1, **SMALL)
    assert not np.array_equal(liver_phantom(2, **SMALL)[1].labels, mask.labels)
    assert np.array_equal(liver_phantom(1, **SMALL)[0].voxels, volume.voxels)
    assert np.array_equal(liver_phantom(1, "MR", "portal", **SMALL)[1].labels, mask.labels)


@pytest.mark.parametrize(("seed", "size"), [(0, 20), (1, 45), (2, 100)])
def test_the_liver_is_whole_and_the_tumour_has_its_size(seed, size):
    mask = liver_phantom(seed, tumour_mm=size, matrix=192, slices=40)[1]
    assert 1400 < np.count_nonzero(mask.labels) * mask.geometry.voxel_ml < 1900
    assert not mask.labels[[0, 1, -2, -1]].any()
    assert (mask.labels == 2).sum(axis=1).max() * 2 == pytest.approx(size, abs=2.5)


def test_looks_satellites_and_a_healthy_liver():
    means = {}
    for look in get_args(Look):
        volume, mask = liver_phantom(look=look, **SMALL)
        means[look] = volume.voxels[mask.labels == 2].mean() - volume.voxels[mask.labels == 1].mean()
    assert means["bright"] > means["mosaic"] > 0 > means["dark"]
    assert ndimage.label(liver_phantom(satellites=2, matrix=128, slices=40)[1].labels == 2)[1] == 3
    assert liver_phantom(tumour_mm=0, **SMALL)[1].labels.max() == 1
    with pytest.raises(InputError, match="0 to 100 mm"):
        liver_phantom(tumour_mm=300)


@pytest.mark.parametrize("modality", ["CT", "MR"])
def test_the_study_is_conformant_and_reads_back(tmp_path, modality):
    date = dt.date(2026, 5, 4)
    paths = write_study(tmp_path, modality=modality, phases=("unenhanced", "arterial"), date=date, **SMALL)
    assert not dciodvfy_errors(paths[0])
    assert not dciodvfy_errors(paths[-1])
    _, stack = stacks_in(tmp_path)
    expected = liver_phantom(0, modality, **SMALL)[0]
    assert np.array_equal(load_volume(stack).voxels, expected.voxels)
    assert np.allclose(stack.geometry.affine, expected.geometry.affine, atol=1e-3)
    assert (stack.source().generated, stack.source().date, stack.count_is_met) == (True, date, True)


def test_the_mark_survives_transcoding_but_not_other_pixels(tmp_path):
    paths = write_study(tmp_path, matrix=32, slices=3)
    transcode(paths[1], uid.ImplicitVRLittleEndian)
    assert stacks_in(tmp_path)[0].source().generated
    for path in paths:
        image = pydicom.dcmread(path)
        image.PixelData = (image.pixel_array + 1).tobytes()
        image.save_as(path)
    assert not stacks_in(tmp_path)[0].source().generated
