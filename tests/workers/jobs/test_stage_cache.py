import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from hepacs.domain.evidence import Evidence
from hepacs.imaging.volume import TUMOUR, Geometry, Mask, Segmentation
from hepacs_workers.jobs.stage_cache import StageCache


@given(
    labels=arrays(np.uint8, array_shapes(min_dims=3, max_dims=3), elements=st.integers(0, 2), fill=st.just(0))
)
def test_a_kept_mask_comes_back_on_its_whole_grid(tmp_path_factory, labels):
    geometry, lesion_map = Geometry(labels.shape, np.eye(4)), (labels == TUMOUR).astype(np.uint8)
    mask = Segmentation(Mask(labels, geometry), lesion_map, (0.5,), frozenset({1}), 0.9, Evidence.SITE, None)
    kept = StageCache(tmp_path_factory.mktemp("stages"))
    assert kept.segmentation("key", geometry) is None
    kept.keep_segmentation("key", mask)
    again = kept.segmentation("key", geometry)
    assert np.array_equal(again.mask.labels, labels) and np.array_equal(again.lesion_map, lesion_map)
    assert (again.lesion_confidence, again.doubtful, again.confidence) == ((0.5,), {1}, 0.9)
