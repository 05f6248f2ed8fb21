"""GLCM: how often two levels are neighbours. Each feature is the mean over the directions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepacs_workers.radiomics import kernels
from hepacs_workers.radiomics.classes.entropy import EPSILON, entropy
from hepacs_workers.radiomics.grey_levels import GreyLevels

NAMES = (
    *("Autocorrelation", "ClusterProminence", "ClusterShade", "ClusterTendency", "Contrast", "Correlation"),
    *("DifferenceAverage", "DifferenceEntropy", "DifferenceVariance", "Id", "Idm", "Idmn", "Idn", "Imc1"),
    *("Imc2", "InverseVariance", "JointAverage", "JointEnergy", "JointEntropy", "MCC", "MaximumProbability"),
    *("SumAverage", "SumEntropy", "SumSquares"),
)


def glcm_features(grey: GreyLevels) -> dict[str, float]:
    lattice, levels = grey.lattice, len(grey.histogram)
    present = np.flatnonzero(grey.histogram) + 1
    directions = []
    for offset in lattice.offsets[lattice.has_pairs]:
        pairs = np.zeros((levels + 1, levels + 1), np.int64)
        kernels.count_pairs(grey.levels, lattice.voxels, offset, pairs)
        pairs = pairs[np.ix_(present, present)]
        directions.append(_one_direction((pairs + pairs.T) / (2 * pairs.sum()), present))
    if not directions:
        return {}
    means = np.mean([[features[name] for name in NAMES] for features in directions], axis=0)
    return dict(zip(NAMES, means.tolist(), strict=True))


def _one_direction(joint: NDArray[np.float64], level: NDArray[np.int64]) -> dict[str, Any]:
    marginal = joint.sum(axis=1)
    mean = marginal @ level
    centred = level - mean
    variance = marginal @ centred**2
    by_sum = np.bincount(np.add.outer(level, level).ravel(), joint.ravel())
    by_gap = np.bincount(np.abs(np.subtract.outer(level, level)).ravel(), joint.ravel())
    cluster, gap = np.arange(len(by_sum)) - 2 * mean, np.arange(len(by_gap), dtype=float)
    mean_gap = by_gap @ gap
    independent = np.outer(marginal, marginal)
    joint_entropy, marginal_entropy = entropy(joint), entropy(marginal)
    cross_entropy = -np.vdot(joint, np.log2(independent + EPSILON))
    information = max(entropy(independent) - joint_entropy, 0)
    return {
        "Autocorrelation": level @ joint @ level,
        "ClusterProminence": by_sum @ (cluster**2) ** 2,
        "ClusterShade": by_sum @ (cluster**2 * cluster),
        "ClusterTendency": by_sum @ cluster**2,
        "Contrast": by_gap @ gap**2,
        "Correlation": centred @ joint @ centred / (variance + EPSILON) if variance else 1,
        "DifferenceAverage": mean_gap,
        "DifferenceEntropy": entropy(by_gap),
        "DifferenceVariance": by_gap @ (gap - mean_gap) ** 2,
        "Id": by_gap @ (1 / (1 + gap)),
        "Idm": by_gap @ (1 / (1 + gap**2)),
        "Idmn": by_gap @ (1 / (1 + (gap / level[-1]) ** 2)),
        "Idn": by_gap @ (1 / (1 + gap / level[-1])),
        "Imc1": (joint_entropy - cross_entropy) / marginal_entropy if marginal_entropy else 0,
        "Imc2": np.sqrt(-np.expm1(-2 * information)),
        "InverseVariance": by_gap[1:] @ gap[1:] ** -2,
        "JointAverage": mean,
        "JointEnergy": np.vdot(joint, joint),
        "JointEntropy": joint_entropy,
        "MCC": _maximal_correlation(joint / np.sqrt(independent + EPSILON)),
        "MaximumProbability": joint.max(),
        "SumAverage": 2 * mean,
        "SumEntropy": entropy(by_sum),
        "SumSquares": variance,
    }


def _maximal_correlation(scaled: NDArray[np.float64]) -> float:
    """Haralick's Q is similar to the square of this symmetric matrix, which spares building it."""
    return float(np.sort(np.abs(np.linalg.eigvalsh(scaled)))[-2]) if len(scaled) > 1 else 1.0
