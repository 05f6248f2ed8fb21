"""Asking the network again, about a slightly different picture.

Its probabilities are as high for a wrong tumour as for a right one. But a wrong one tends to come and go
with changes that should not matter.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from hepacs_workers.stages.segment.engines import Network

_SLICES = 10
_SHIFT_PIXELS = 5


def perturbed(network: Network) -> Network:
    """`network`, shown its slices shifted, with more contrast, and with the neighbours changed over."""

    def run(slices: NDArray[np.float32]) -> NDArray[np.float32]:
        changed = np.roll(1.15 * slices[:, ::-1] ** 1.3, _SHIFT_PIXELS, axis=(2, 3))
        return np.roll(network(changed), -_SHIFT_PIXELS, axis=(2, 3))

    return run


def stability(
    tumour: NDArray[np.float32],
    perturbed_tumour: Callable[[NDArray[np.intp]], NDArray[np.float32]],
    organ: NDArray[np.bool_],
    threshold: float,
) -> float:
    """Its Dice with the tumour found on a few perturbed slices, sampled by how much of it they hold."""
    first = (tumour > threshold) & organ
    running_area = np.count_nonzero(first, axis=(1, 2)).cumsum()
    if not running_area[-1]:
        return 1.0
    drawn = np.searchsorted(running_area, (np.arange(_SLICES) + 0.5) / _SLICES * running_area[-1])
    slices, times = np.unique(drawn, return_counts=True)
    first, second = first[slices], (perturbed_tumour(slices) > threshold) & organ[slices]
    dice = 2 * (first & second).sum(axis=(1, 2)) / (first.sum(axis=(1, 2)) + second.sum(axis=(1, 2)))
    return float(np.average(dice, weights=times))
