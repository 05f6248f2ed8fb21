from functools import partial

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from hepacs.domain.evidence import Evidence
from hepacs.imaging.volume import TUMOUR, Geometry, Mask, Segmentation
from hepacs_workers.jobs.stage_cache import StageCache
from hepacs_workers.pipeline import STAGES
from hepacs_workers.scan import read_segmentation, write_segmentation

SEGMENT = next(stage for stage in STAGES if stage.name == "segment")
LABELS = arrays(np.uint8, array_shapes(min_dims=3, max_dims=3), elements=st.integers(0, 2), fill=st.just(0))


def outline(labels, *, model) -> Segmentation:
    mask, lesion_map = (
        Mask(labels, Geometry(labels.shape, np.diag([1, 2, 3, 1.0]))),
        np.uint8(labels == TUMOUR),
    )
    return Segmentation(mask, lesion_map, (0.5,), frozenset({1}), 0.9, Evidence.SITE, None)


def assert_same(again, first):
    assert np.array_equal(again.mask.labels, first.mask.labels)
    assert np.array_equal(again.lesion_map, first.lesion_map)
    assert np.array_equal(again.mask.geometry.affine, first.mask.geometry.affine)
    assert (again.lesion_confidence, again.doubtful, again.confidence) == ((0.5,), {1}, 0.9)


@given(labels=LABELS)
def test_an_output_comes_back_for_the_same_inputs_alone(tmp_path_factory, labels):
    folder, call = tmp_path_factory.mktemp("stages"), partial(outline, labels, model="one")
    cache = StageCache(folder, keeps_outlines=False)
    assert cache.get(SEGMENT, call) is None
    cache.put(SEGMENT, call, call())
    assert_same(cache.get(SEGMENT, call), call())
    shifted, by_another = np.pad(labels, (1, 0)), partial(outline, labels, model="another")
    assert (
        cache.get(SEGMENT, partial(outline, shifted, model="one")) is cache.get(SEGMENT, by_another) is None
    )
    assert_same(StageCache(folder, keeps_outlines=True).get(SEGMENT, by_another), call())


@given(labels=LABELS)
def test_a_result_s_mask_comes_back_on_its_whole_grid(tmp_path_factory, labels):
    folder, first = tmp_path_factory.mktemp("result"), outline(labels, model=None)
    assert read_segmentation(folder, first.mask.geometry) is None
    write_segmentation(first, folder)
    assert_same(read_segmentation(folder, first.mask.geometry), first)
