"""A reader's corrections, on balls in a box of liver."""

from dataclasses import replace

import numpy as np
import pytest
from pydantic import TypeAdapter, ValidationError
from scipy import ndimage

from hepacs.domain.edits import Edits
from hepacs.domain.errors import InputError
from hepacs.domain.evidence import Evidence
from hepacs.domain.result import ModelUse, Provenance
from hepacs.imaging.volume import LIVER, TUMOUR, Geometry, Mask, Segmentation
from hepacs_workers.scan import read_edited, write_edited
from hepacs_workers.stages.measure.region import Region
from hepacs_workers.stages.segment.editing import accepted, edited

# Thick slices, a tilted gantry, and an origin that is not a voxel's.
GRID = Geometry((24, 60, 80), np.array([[1, 0, 0, -5], [0, 1.5, 0.3, 7], [0, 0, 2.5, 100], [0, 0, 0, 1.0]]))
POINTS = np.moveaxis(np.indices(GRID.shape)[::-1], 0, -1) @ GRID.affine[:3, :3].T + GRID.affine[:3, 3]
MODEL = ModelUse(family="segmenter", name="ball", version="1", evidence=Evidence.UNVALIDATED)
LARGE, SMALL, FAR, EMPTY = (20, 40, 130), (42, 40, 130), (60, 80, 130), (20, 75, 130)
WHOLE = tuple(slice(0, side) for side in GRID.shape)
AUTOMATIC, ACCEPTED, PROMPTED, DRAWN = Provenance


def ball(centre, radius):
    return np.linalg.norm(POINTS - centre, axis=-1) <= radius


@pytest.fixture(scope="module")
def seen():
    lesions = (ball(LARGE, 12) + 2 * ball(SMALL, 5) + 3 * ball(FAR, 4)).astype(np.uint8)
    labels = np.where(lesions, TUMOUR, LIVER).astype(np.uint8)
    labels[..., :3] = 0
    return Segmentation(
        Mask(labels, GRID), lesions, (0.9, 0.4, 0.4), frozenset({2, 3}), 0.9, MODEL.evidence, MODEL
    )


def outliner(prompt, _):
    inside = ball(np.mean([prompt.start, prompt.end], axis=0), prompt.length_mm / 2)
    for point in prompt.include:
        inside |= ball(point, 3)
    for point in prompt.exclude:
        inside &= ~ball(point, 3)
    return Region(inside, WHOLE, GRID), MODEL


def after(seen, *edits):
    return edited(seen, TypeAdapter(Edits).validate_python(edits), outliner)


def across(centre, length, tool="diameter"):
    half = np.array([0, length / 2, 0])
    return {"tool": tool, "start": (centre - half).tolist(), "end": (centre + half).tolist()}


def stroke(tool, *points, radius_mm=3, **options):
    return {"tool": tool, "points": points, "radius_mm": radius_mm, **options}


def test_a_diameter_adds_a_lesion_and_leaves_the_others(seen):
    now = after(seen, across(EMPTY, 14))
    assert np.array_equal(now.lesion_map, seen.lesion_map + 4 * ball(EMPTY, 7))
    assert (now.lesion_provenance, now.doubtful) == ((AUTOMATIC,) * 3 + (PROMPTED,), {2, 3})
    assert now.diameters[4].length_mm == 14 and now.diameter_model == MODEL


@pytest.mark.parametrize(("length", "left"), [(10, {1, 2, 3}), (56, {1, 3})])
def test_a_diameter_redoes_a_lesion_and_takes_in_its_fragments(seen, length, left):
    now = after(seen, across(LARGE, length))
    assert np.array_equal(now.lesion_map == 1, ball(LARGE, length / 2))
    assert set(np.unique(now.lesion_map)) - {0} == left and now.doubtful == left - {1}


def test_clicks_correct_the_lesion_and_keep_the_length(seen):
    beside, within = (20, 54, 130), (20, 32, 130)
    now = after(
        seen, across(LARGE, 24), {"tool": "include", "point": beside}, {"tool": "exclude", "point": within}
    )
    assert np.array_equal(now.lesion_map == 1, (ball(LARGE, 12) | ball(beside, 3)) & ~ball(within, 3))
    assert now.diameters[1].length_mm == 24 and now.provenance_of(1) is PROMPTED


@pytest.mark.parametrize("axis", [None, 0, 1, 2])
def test_a_brush_paints_a_ball_or_a_disc(seen, axis):
    voxel = GRID.voxel_at(EMPTY)
    expected = ball(POINTS[voxel], 6.2)
    if axis is not None:
        expected &= np.indices(GRID.shape)[axis] == voxel[axis]
    now = after(seen, stroke("brush", POINTS[voxel].tolist(), radius_mm=6.2, axis=axis))
    assert np.array_equal(now.lesion_map == 4, expected) and now.provenance_of(4) is DRAWN


def test_a_change_by_hand_makes_only_that_structure_drawn(seen):
    grown = after(seen, across(LARGE, 24), stroke("brush", LARGE, EMPTY, axis=0))
    assert grown.lesion_map[GRID.voxel_at(EMPTY)] == 1 and ndimage.label(grown.lesion_map == 1)[1] == 1
    assert grown.lesion_provenance == (DRAWN, AUTOMATIC, AUTOMATIC) and not grown.diameters
    erased = after(seen, stroke("erase", SMALL, radius_mm=8), stroke("erase", FAR, radius_mm=2))
    assert erased.mask.labels[GRID.voxel_at(SMALL)] == LIVER and erased.doubtful == {3}
    assert erased.liver_provenance is AUTOMATIC
    trimmed = after(seen, stroke("erase", EMPTY, LARGE, structure="liver"))
    assert trimmed.mask.labels[GRID.voxel_at(EMPTY)] == 0 and trimmed.liver_provenance is DRAWN
    assert np.array_equal(trimmed.lesion_map, seen.lesion_map)


def test_joined_lesions_are_one_piece_and_split_ones_lose_nothing(seen):
    joined = after(seen, {"tool": "join", "lesions": [2, 1]})
    assert ndimage.label(joined.lesion_map == 1)[1] == 1 and joined.doubtful == {3}
    assert (joined.lesion_map[np.isin(seen.lesion_map, [1, 2])] == 1).all()
    split = after(seen, across((24.5, 40, 130), 10, "split") | {"towards": (0, 0, 1)})
    assert np.array_equal(split.lesion_map == 4, ball(LARGE, 12) & (POINTS[..., 0] > 24.5))
    assert np.array_equal(split.mask.labels, seen.mask.labels)


def test_saved_outlines_are_the_readers_and_keep_their_grid(seen, tmp_path):
    verdicts = {"tool": "reject", "lesion": 2}, {"tool": "confirm", "lesion": 3}
    write_edited(accepted(after(seen, across(EMPTY, 14), *verdicts)), path := tmp_path / "reader.outlines")
    saved = read_edited(path, GRID)
    assert np.array_equal(saved.lesion_map, ball(LARGE, 12) + 2 * ball(EMPTY, 7) + 3 * ball(FAR, 4))
    assert saved.lesion_provenance == (ACCEPTED, PROMPTED, ACCEPTED) and list(saved.diameters) == [2]
    assert saved.liver_provenance is ACCEPTED and not saved.doubtful
    with pytest.raises(InputError, match="other images"):
        read_edited(path, replace(GRID, shape=(25, 60, 80)))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (across(EMPTY, 1), "3 to 400 mm"),
        ({"tool": "include", "point": LARGE}, "Draw its diameter first"),
        ({"tool": "join", "lesions": [1, 3]}, "mm apart"),
        ({"tool": "join", "lesions": [1, 1]}, "two different"),
        ({"tool": "reject", "lesion": 0}, "no lesion 0"),
        ({"tool": "confirm", "lesion": 999}, "no lesion 999"),
        (across(EMPTY, 10, "split") | {"towards": (0, 0, 1)}, "crosses no lesion"),
        (across(LARGE, 10, "split") | {"towards": (0, 0, 0)}, "on one side"),
        (stroke("brush", (900, 0, 0)), "outside the images"),
        (stroke("brush", (0, 0, 0), (9000, 0, 0)), "at most 3,000 mm"),
    ],
)
def test_an_edit_that_cannot_be_made_says_why(seen, edit, cause):
    with pytest.raises((InputError, ValidationError), match=cause):
        after(seen, edit)
