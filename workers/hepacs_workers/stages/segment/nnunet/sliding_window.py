"""nnU-Net's overlapping windows, without those that would not change the result inside the liver."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hepacs.imaging.boxes import Box
from hepacs_workers.stages.segment.nnunet.preprocessing import NetworkInput
from hepacs_workers.stages.segment.nnunet.settings import NnUnetSettings

_STEP = 0.5
_SIGMA = 1 / 8
"""Both as shares of a window's side. Its predictions are weighted by a Gaussian about its middle."""
_LEAST_SHARE = 0.02
"""A window that has less than this share in the prediction of every liver voxel is skipped."""


@dataclass(frozen=True, eq=False)
class _AxisWindow:
    """A window along one axis."""

    start: int
    """In the image. It is negative if the image is the shorter, and is padded."""
    in_window: slice
    in_region: slice
    """Both of the stretch that it has in common with the region."""
    share: NDArray[np.float32]
    """Its weight along that stretch, over the sum of all windows' weights."""


Window = tuple[_AxisWindow, ...]


def starts(size: int, side: int) -> list[int]:
    """Of the windows along an axis: evenly spread, and overlapping by half or more."""
    if size <= side:
        return [-((side - size) // 2)]
    steps = math.ceil((size - side) / (_STEP * side))
    return [int(np.round((size - side) / steps * index)) for index in range(steps + 1)]


def windows(
    shape: Sequence[int], sides: Sequence[int], region: Box, wanted: NDArray[np.bool_] | None
) -> list[Window]:
    """Those that count in `region` or, if `wanted` is given on it, in the voxels that are wanted."""
    every = itertools.product(*(list(_spans(*axis)) for axis in zip(shape, sides, region, strict=True)))
    return [
        window
        for window in every
        if wanted is None or (_share(window) * wanted[_in_region(window)]).max() >= _LEAST_SHARE
    ]


def _spans(size: int, side: int, region: slice) -> Iterator[_AxisWindow]:
    weight = np.exp(-0.5 * ((np.arange(side) - side // 2) / (_SIGMA * side)) ** 2)
    firsts = starts(size, side)
    total = np.zeros(max(size, side))
    for start in firsts:
        total[start - firsts[0] :][:side] += weight
    for start in firsts:
        low, high = max(start, region.start), min(start + side, region.stop)
        if low < high:
            inside = slice(low - start, high - start)
            share = (weight / total[start - firsts[0] :][:side])[inside].astype(np.float32)
            yield _AxisWindow(start, inside, slice(low - region.start, high - region.start), share)


def _share(window: Window) -> NDArray[np.float32]:
    return window[0].share[:, None, None] * window[1].share[:, None] * window[2].share


def _in_region(window: Window) -> Box:
    return tuple(span.in_region for span in window)


def add_logits(
    logits: NDArray[np.float16],
    network: Callable[[NDArray[np.float32]], NDArray[np.float32]],
    image: NetworkInput,
    chosen: Sequence[Window],
    settings: NnUnetSettings,
) -> None:
    """Adds one fold's part of the mean over folds, mirror images and windows, for each output."""
    axes = [axis + 2 for axis in settings.mirror_axes]
    mirrors = [flips for count in range(len(axes) + 1) for flips in itertools.combinations(axes, count)]
    for window in chosen:
        patch = _patch(image, window, settings.window).reshape(1, 1, *settings.patch)
        total = network(patch)
        for flips in mirrors[1:]:
            total += np.flip(network(np.ascontiguousarray(np.flip(patch, flips))), flips)
        weight = _share(window) / (len(mirrors) * len(settings.folds))
        for sums, output in zip(logits, total.reshape(-1, *settings.window), strict=True):
            sums[_in_region(window)] += output[tuple(span.in_window for span in window)] * weight


def _patch(image: NetworkInput, window: Window, sides: Sequence[int]) -> NDArray[np.float32]:
    values = image[
        tuple(slice(max(s.start, 0), s.start + side) for s, side in zip(window, sides, strict=True))
    ]
    before = [max(-span.start, 0) for span in window]
    after = np.subtract(sides, values.shape) - before
    return np.pad(values, list(zip(before, after.tolist(), strict=True)))
