"""Finding the aorta where it is enhanced: a round, even, bright disc near the midline, slice after slice."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from hepacs.imaging.volume import Volume
from hepacs_workers.stages.phases.overview import PIXEL_MM

_RADII_MM = (7.0, 9.5, 12.5, 16.0)
_SURROUND_MM = 4.0
# Where it is looked for, from the middle of the body: wide enough for a tortuous aorta or a deep belly.
_ACROSS_MM, _FRONT_MM, _BACK_MM = 66, 54, 90
_STRIDE = 2
_DRIFT_PER_MM = 0.8
"""How far it may move sideways for each millimetre of its length."""


@dataclass(frozen=True, eq=False)
class Aorta:
    """The best track through a survey, with a value for each slice. It is the aorta only if it stands out."""

    rows: NDArray[np.intp]
    columns: NDArray[np.intp]
    lumen: NDArray[np.float32]
    standing_out: NDArray[np.float32]
    """By how much the lumen is brighter than its surroundings, less its own unevenness."""
    tissue: float
    """The body's median value, as a first yardstick."""


def find_aorta(view: Volume) -> Aorta:
    (middle_row, middle_column), tissue = _body(view)
    rows = middle_row + np.arange(-_FRONT_MM / PIXEL_MM, _BACK_MM / PIXEL_MM, _STRIDE).astype(int)
    columns = middle_column + np.arange(-_ACROSS_MM / PIXEL_MM, _ACROSS_MM / PIXEL_MM, _STRIDE).astype(int)
    margin = round((_RADII_MM[-1] + _SURROUND_MM) / PIXEL_MM)
    window = view.voxels.take(np.arange(rows[0] - margin, rows[-1] + margin + 1), 1, mode="clip")
    window = window.take(np.arange(columns[0] - margin, columns[-1] + margin + 1), 2, mode="clip")
    # Lung and fat around a structure say nothing of its enhancement.
    window = ndimage.gaussian_filter(np.maximum(window, 0), (0, 0.8, 0.8))

    def circle(radius_mm: float, count: int) -> NDArray[np.float32]:
        turn = np.exp(2j * np.pi * np.arange(count) / count) * radius_mm / PIXEL_MM
        starts = margin + np.rint([turn.real, turn.imag]).astype(int).T
        return np.stack(
            [window[:, y::_STRIDE, x::_STRIDE][:, : len(rows), : len(columns)] for y, x in starts]
        )

    core = circle(_RADII_MM[0] / 3, 4)
    scores = np.full(core.shape[1:], -np.inf, np.float32)
    for radius in _RADII_MM:
        inside = np.concatenate([core, circle(0.62 * radius, 8)])
        # It may touch the spine, the heart or a branch on a few sides.
        around = np.sort(circle(radius + _SURROUND_MM, 12), axis=0)[8]
        score = 2 * inside.min(axis=0) - inside.max(axis=0) - around
        if view.modality == "CT":
            # A vertebra is a bright disc too, but has a still brighter cortex on most sides.
            edge = np.max([circle(radius + step, 12) for step in (-1.5, 0, 1.5, 3)], axis=0)
            score -= 3 * np.maximum(np.sort(edge, axis=0)[6] - inside.mean(axis=0), 0)
        scores = np.maximum(scores, score)
    reach = max(round(_DRIFT_PER_MM * view.geometry.spacing[2] / (PIXEL_MM * _STRIDE)), 1)
    track = _best_track(np.sqrt(np.maximum(scores, 0)), reach)
    return Aorta(rows[track[1]], columns[track[2]], core.mean(axis=0)[track], scores[track], tissue)


def _body(view: Volume) -> tuple[tuple[int, int], float]:
    sample = view.voxels[:, ::_STRIDE, ::_STRIDE]
    body = sample > (-400 if view.modality == "CT" else 0.08 * np.percentile(sample, 99))
    # An opening drops the table, and filling makes the lungs and dark fat count.
    outline = ndimage.binary_fill_holes(ndimage.binary_opening(body.mean(axis=0) > 0.3, iterations=2))
    if not outline.any():
        return (sample.shape[1], sample.shape[2]), 0.0
    row, column = ndimage.center_of_mass(outline)
    return (round(row * _STRIDE), round(column * _STRIDE)), float(np.median(sample[body & outline]))


def _best_track(gain: NDArray[np.float32], reach: int) -> tuple[NDArray[np.intp], ...]:
    """The path through all slices with the greatest sum, moving at most `reach` steps between two."""
    total = gain.copy()
    for index in range(1, len(total)):
        total[index] += ndimage.maximum_filter(total[index - 1], 2 * reach + 1)
    track = []
    top, left, choices = 0, 0, total[-1]
    for index in reversed(range(len(total))):
        row, column = np.add(np.unravel_index(choices.argmax(), choices.shape), (top, left))
        track.append((index, row, column))
        top, left = max(row - reach, 0), max(column - reach, 0)
        choices = total[index - 1, top : row + reach + 1, left : column + reach + 1]
    return tuple(np.array(track[::-1]).T)
