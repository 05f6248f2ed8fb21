"""One level of the stationary wavelet transform, for the region's box alone.

A voxel on a bin's edge changes level with its last bit. So the sums run in PyWavelets's order and
precision, and give its very bits.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
import pywt
from numpy.typing import NDArray

from hepacs_workers.radiomics.compiled import kernel
from hepacs_workers.radiomics.patch import Patch
from hepacs_workers.radiomics.settings import Options


def wavelet_images(patch: Patch, options: Options) -> Iterator[tuple[str, Callable[[], NDArray]]]:
    kind = np.float32 if patch.voxels.dtype == np.float32 else np.float64
    bands = _filter_taps(options.wavelet, kind)
    axes = [axis for axis in (2, 1, 0) if not (options.force2D and axis == options.force2Ddimension)]
    needed = [np.arange(side.start, side.stop) for side in patch.box]
    terms = {}
    for axis in axes:
        taps, sources = _terms(needed[axis], patch.voxels.shape[axis], len(bands["L"]))
        needed[axis], places = np.unique(sources, return_inverse=True)
        terms[axis] = taps, places.reshape(sources.shape)

    def filtered(image: NDArray, axis: int, band: str) -> NDArray:
        taps, places = terms[axis]
        before, after = image.shape[:axis], image.shape[axis + 1 :]
        lines = image.reshape(int(np.prod(before)), image.shape[axis], -1)
        result = np.zeros((len(lines), len(taps), lines.shape[2]), kind)
        _weighted_sums(lines, bands[band][taps], places, result)
        return result.reshape(*before, len(taps), *after)

    # The bands share the first and slowest pass. Sharing more would hold more whole images in memory.
    source = np.ascontiguousarray(patch.voxels[np.ix_(*needed)], kind)
    halves = {band: filtered(source, axes[0], band) for band in bands}

    def values(name: str) -> NDArray:
        image = halves[name[0]]
        for axis, band in zip(axes[1:], name[1:], strict=True):
            image = filtered(image, axis, band)
        return image[patch.inside]

    approximation, *details = map("".join, itertools.product(bands, repeat=len(axes)))
    for name in (*details, approximation):
        yield f"wavelet-{name}", partial(values, name)


@cache
def _filter_taps(wavelet: str, kind: type[np.floating]) -> dict[str, NDArray]:
    """The response to one impulse, because PyWavelets rounds its float32 filters in its own way."""
    length = pywt.Wavelet(wavelet).dec_len
    impulse = np.zeros(length, kind)
    impulse[length // 2] = 1
    return dict(zip("LH", pywt.swt(impulse, wavelet, level=1)[0], strict=True))


def _terms(positions: NDArray[np.int64], size: int, length: int) -> tuple[NDArray, NDArray]:
    """For each position, the taps and the voxels that they weigh, in the order of summing.

    The image repeats, after growing to an even size by its first voxel. Taps that reach past its end come
    first, nearest first.
    """
    period = size + size % 2
    centres = positions[:, None] + length // 2
    wrapped, order = np.clip(centres - period + 1, 0, length), np.arange(length)
    taps = np.where(order < wrapped, wrapped - 1 - order, order)
    return taps, (centres - taps) % period % size


@kernel
def _weighted_sums(lines: NDArray, weights: NDArray, places: NDArray[np.int64], result: NDArray) -> None:
    for line in range(lines.shape[0]):
        for position in range(weights.shape[0]):
            if lines.shape[2] == 1:
                total = result[line, position, 0]
                for term in range(weights.shape[1]):
                    total += weights[position, term] * lines[line, np.uint64(places[position, term]), 0]
                result[line, position, 0] = total
                continue
            for term in range(weights.shape[1]):
                weight, place = weights[position, term], places[position, term]
                for across in range(lines.shape[2]):
                    result[line, position, across] += weight * lines[line, place, across]
