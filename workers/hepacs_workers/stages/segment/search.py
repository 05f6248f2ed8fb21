"""Showing the network only what matters: a few slices to find the liver, then every slice around it."""

from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from hepacs.imaging.boxes import Box, bounding_box, grown
from hepacs.imaging.resampling import gaussian_weights, within
from hepacs.imaging.volume import Geometry, Volume
from hepacs_workers.stages.segment.engines import Network
from hepacs_workers.stages.segment.levelling import Correction, measure_correction
from hepacs_workers.stages.segment.perturbation import perturbed, stability
from hepacs_workers.stages.segment.preprocessing import channel_slices
from hepacs_workers.stages.segment.settings import SegmenterSettings

_SCOUT_STEP_MM = 30.0
_FOLLOWING_MM = 10.0
_MARGIN_MM = 20.0
_WIDENINGS = 2
_CHUNK_PIXELS = 2**22


@dataclass(frozen=True, eq=False)
class Probabilities:
    """The network's opinion around the liver. `liver` includes `tumour`."""

    liver: NDArray[np.float32]
    tumour: NDArray[np.float32]
    organ: NDArray[np.bool_]
    """The largest connected part of what is probably liver."""
    grid: Geometry
    stability: float
    """The Dice between the tumour and that found on perturbed slices."""


def find_liver(prepared: Volume, network: Network, settings: SegmenterSettings) -> Probabilities | None:
    """None if nothing looks like liver."""
    grid = prepared.geometry
    scouted = _scout(prepared, network, settings)
    if scouted is None:
        return None
    box, correction = scouted
    levels, wider = box[0], box[1:]
    reach = int(2 * _MARGIN_MM / grid.spacing[0]) + 1
    for _ in range(1 + _WIDENINGS):
        window = _window(wider, grid.shape[1:], settings.window)
        levels, raw = _follow(prepared, _corrected(network, correction), settings, levels, window)
        heights = np.arange(len(raw)) * grid.spacing[2]
        smoothing = gaussian_weights(heights, settings.postprocessing.smoothing_mm)
        liver, tumour = (np.tensordot(smoothing, raw[:, channel], 1) for channel in range(2))
        organ = largest_part(liver > 0.5)
        inner = bounding_box(organ)
        if inner is None:
            return None
        # The scout can miss a thin lobe, which then runs into the side of the window.
        wider = tuple(
            slice(
                max(0, side.start - reach * (part.start == 0)),
                min(size, side.stop + reach * (side.start + part.stop == side.stop)),
            )
            for side, part, size in zip(window, inner[1:], grid.shape[1:], strict=True)
        )
        if wider == window:
            break

    def perturbed_tumour(slices: NDArray[np.intp]) -> NDArray[np.float32]:
        other = _corrected(perturbed(network), correction)
        return _run(prepared, other, settings, levels.start + slices, window)[:, 1]

    dice = stability(raw[:, 1], perturbed_tumour, organ, settings.postprocessing.tumour_threshold)
    return Probabilities(liver, tumour, organ, grid.cut((levels, *window)), dice)


def largest_part(region: NDArray[np.bool_]) -> NDArray[np.bool_]:
    parts, count = ndimage.label(region)
    return parts == np.bincount(parts[region]).argmax() if count > 1 else region


def _corrected(network: Network, correction: Correction | None) -> Network:
    return network if correction is None else lambda slices: network(correction.apply(slices))


def _scout(
    prepared: Volume, network: Network, settings: SegmenterSettings
) -> tuple[Box, Correction | None] | None:
    """The box in which to look for the liver, and what levels the scan if it is to be levelled."""
    grid = prepared.geometry
    stride = max(1, int(_SCOUT_STEP_MM / grid.spacing[2]))
    slices = np.arange((grid.shape[0] - 1) % stride // 2, grid.shape[0], stride)
    body = bounding_box(prepared.voxels[slices].max(axis=0) > 0.25)
    if body is None:
        return None
    window = _window(body, grid.shape[1:], settings.window)
    levelling = settings.preprocessing.levelling if prepared.modality == "CT" else None
    correction = Correction() if levelling else None
    seen = _run(prepared, _corrected(network, correction), settings, slices, window) > 0.5
    organ = largest_part(seen[:, 0])
    liver = bounding_box(organ)
    if liver is None:
        return None
    if levelling:
        shown = prepared.voxels[slices, window[0], window[1]]
        correction = measure_correction(shown, organ & ~seen[:, 1], grid.spacing[0], levelling)
    box = (
        slice(int(slices[liver[0].start]), int(slices[liver[0].stop - 1]) + 1),
        *within(window, liver[1:]),
    )
    return grown(box, [stride // 2, *(_MARGIN_MM / grid.spacing[:2])], grid.shape), correction


def _follow(
    prepared: Volume, network: Network, settings: SegmenterSettings, levels: slice, window: Box
) -> tuple[slice, NDArray[np.float32]]:
    """The probabilities at `levels`, and on up and down until the liver ends."""
    grid = prepared.geometry
    step = max(2, round(_FOLLOWING_MM / grid.spacing[2]))
    start, stop = levels.start, levels.stop
    parts = deque([_run(prepared, network, settings, np.arange(start, stop), window)])
    while start > 0 and (parts[0][:2, 0] > 0.5).any():
        slices = np.arange(max(0, start - step), start)
        parts.appendleft(_run(prepared, network, settings, slices, window))
        start -= len(slices)
    while stop < grid.shape[0] and (parts[-1][-2:, 0] > 0.5).any():
        slices = np.arange(stop, min(grid.shape[0], stop + step))
        parts.append(_run(prepared, network, settings, slices, window))
        stop += len(slices)
    return slice(start, stop), np.concatenate(parts)


def _window(box: Box, shape: tuple[int, ...], least: int) -> Box:
    """`box` widened to a size that the network takes, as far as the image reaches."""
    sides = []
    for side, size in zip(box, shape, strict=True):
        length = min(size, _fitting(side.stop - side.start, least))
        start = int(np.clip((side.start + side.stop - length) // 2, 0, size - length))
        sides.append(slice(start, start + length))
    return tuple(sides)


def _fitting(length: int, least: int) -> int:
    return max(least, -(-length // 32) * 32)


def _run(
    prepared: Volume, network: Network, settings: SegmenterSettings, slices: NDArray[np.intp], window: Box
) -> NDArray[np.float32]:
    voxels = prepared.voxels[:, window[0], window[1]]
    rows, columns = voxels.shape[1:]
    padded = (_fitting(rows, settings.window), _fitting(columns, settings.window))
    channels = channel_slices(slices, prepared.geometry, settings.preprocessing)
    probabilities = np.empty((len(slices), 2, rows, columns), np.float32)
    chunk = max(1, _CHUNK_PIXELS // (padded[0] * padded[1]))
    for start in range(0, len(slices), chunk):
        part = channels[start : start + chunk]
        batch = np.zeros((*part.shape, *padded), np.float32)
        batch[..., :rows, :columns] = voxels[part]
        probabilities[start : start + chunk] = network(batch)[..., :rows, :columns]
    return probabilities
