"""A scan whose arrays lie on the disk, and are worked through in slabs, gives what a small one does."""

import errno
import mmap
import os

import numpy as np
import pydicom
import pytest

from hepacs.imaging import large_arrays
from hepacs.imaging.volume import Geometry
from hepacs_workers import pipeline
from hepacs_workers.analysis import Request
from hepacs_workers.phantom import write_study
from hepacs_workers.stages.register.transforms import Displacement, is_within, labels_on
from hepacs_workers.writers.result_folder import write_files
from tests.support.shell import hepacs_here


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("study"), phases=("arterial", "portal"), matrix=126, slices=37)


def treat_all_as_large(monkeypatch):
    monkeypatch.setattr(large_arrays, "MOST_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr(large_arrays, "SLAB_VOXELS", 40_000)


def test_the_result_is_the_same(files, tmp_path, monkeypatch):
    def analysed(name):
        analysis = pipeline.analyse(Request(files))
        write_files(analysis, tmp_path / name, ())
        summary = analysis.result.model_dump(exclude={"created_at"})
        return analysis, summary, pydicom.dcmread(tmp_path / name / "seg.dcm").PixelData

    _, *expected = analysed("in memory")
    treat_all_as_large(monkeypatch)
    analysis, *found = analysed("on disk")
    assert found == expected and analysis.result.lesions and analysis.result.registrations[0].method
    assert isinstance(analysis.volume.voxels.base.base.obj, mmap.mmap)


@pytest.mark.parametrize("seed", range(20))
def test_labels_are_looked_up_only_where_they_can_land_and_none_is_lost(seed, monkeypatch):
    treat_all_as_large(monkeypatch)
    random = np.random.default_rng(seed)
    own, part = (Geometry((20, 30, 30), np.diag([*random.uniform(1, 3, 3), 1])) for _ in range(2))
    moves = random.normal(0, 2, (3, 11, 11, 11)) + random.normal(0, 8, (3, 1, 1, 1))
    moved = Displacement(moves.astype(np.float32), Geometry((11, 11, 11), np.diag([10.0, 10, 10, 1])))
    labels = np.zeros(own.shape, np.uint8)
    labels[tuple(slice(start, start + 6) for start in random.integers(0, 15, 3))] = 3
    places = moved.voxels_in(own, part)
    nearest = np.ravel_multi_index(tuple(np.rint(places).astype(int)), own.shape, mode="clip")
    assert np.array_equal(labels_on(labels, own, moved, part), labels.take(nearest) * is_within(places, own))


def test_a_full_disk_is_an_error_and_leaves_no_file(tmp_path, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    treat_all_as_large(monkeypatch)
    monkeypatch.setattr(large_arrays, "_folder", tmp_path)
    held = large_arrays.zeros((50, 50), np.uint8)
    held[:] = 7
    large_arrays.release_pages()
    assert (held == 7).all() and not list(tmp_path.iterdir())
    monkeypatch.setattr(os, "posix_fallocate", no_room)
    with pytest.raises(OSError, match="No space"):
        large_arrays.zeros((50, 50), np.uint8)


def test_a_command_that_runs_out_of_memory_says_so(files, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "read_images", lambda *_: np.empty(2**60, np.uint8))
    assert "not enough memory" in hepacs_here("run", files[0].parent, "--out", tmp_path, status=1)
