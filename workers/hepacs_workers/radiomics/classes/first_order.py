"""Statistics of the values, wherever in the region they lie."""

import numpy as np
from numpy.typing import NDArray

from hepacs_workers.radiomics.classes.entropy import entropy
from hepacs_workers.radiomics.compiled import kernel

NAMES = (
    *("10Percentile", "90Percentile", "Energy", "Entropy", "InterquartileRange", "Kurtosis", "Maximum"),
    *("Mean", "MeanAbsoluteDeviation", "Median", "Minimum", "Range", "RobustMeanAbsoluteDeviation"),
    *("RootMeanSquared", "Skewness", "TotalEnergy", "Uniformity", "Variance"),
)


def first_order_features(
    values: NDArray, histogram: NDArray[np.int64], shift: float, voxel_volume: float
) -> dict[str, float]:
    ordered = np.sort(values).astype(np.float64, copy=False)
    count, mean = len(ordered), ordered.mean()
    ranks = np.array([0.1, 0.25, 0.5, 0.75, 0.9]) * (count - 1)
    below = ranks.astype(int)
    lower, upper = ordered[below], ordered[np.minimum(below + 1, count - 1)]
    p10, p25, median, p75, p90 = lower + (upper - lower) * (ranks - below)
    core = ordered[ordered.searchsorted(p10) : ordered.searchsorted(p90, "right")]
    deviation, variance, third, fourth = _central_moments(ordered, mean)
    mean_square = variance + (mean + shift) ** 2
    shares = histogram / count
    return {
        "10Percentile": p10,
        "90Percentile": p90,
        "Energy": mean_square * count,
        "Entropy": entropy(shares),
        "InterquartileRange": p75 - p25,
        "Kurtosis": fourth / variance**2 if variance else 0,
        "Maximum": ordered[-1],
        "Mean": mean,
        "MeanAbsoluteDeviation": deviation,
        "Median": median,
        "Minimum": ordered[0],
        "Range": ordered[-1] - ordered[0],
        "RobustMeanAbsoluteDeviation": _central_moments(core, core.mean())[0] if len(core) else np.nan,
        "RootMeanSquared": np.sqrt(mean_square),
        "Skewness": third / variance**1.5 if variance else 0,
        "StandardDeviation": np.sqrt(variance),
        "TotalEnergy": mean_square * count * voxel_volume,
        "Uniformity": shares @ shares,
        "Variance": variance,
    }


@kernel
def _central_moments(values: NDArray[np.float64], mean: float) -> tuple[float, float, float, float]:
    """The first absolute moment, and the second to fourth."""
    first = second = third = fourth = 0.0
    for value in values:
        deviation = value - mean
        square = deviation * deviation
        first += abs(deviation)
        second += square
        third += square * deviation
        fourth += square * square
    count = len(values)
    return first / count, second / count, third / count, fourth / count
