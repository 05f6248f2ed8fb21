"""NGTDM: how far voxels of each level lie from the mean of their neighbours."""

import numpy as np

from hepacs_workers.radiomics.grey_levels import GreyLevels

NAMES = ("Busyness", "Coarseness", "Complexity", "Contrast", "Strength")


def ngtdm_features(grey: GreyLevels) -> dict[str, float]:
    """Where a formula divides by zero, the value is the one that PyRadiomics documents."""
    present = np.flatnonzero(grey.histogram)
    count = len(grey.lattice.voxels)
    level, share = present + 1.0, grey.histogram[present] / count
    difference = grey.neighbourhoods[2][present]
    weighted = share * difference
    apart, pair_share = np.abs(np.subtract.outer(level, level)), np.add.outer(share, share)
    change = np.abs(np.subtract.outer(level * share, level * share)).sum()
    pairs = len(level) * (len(level) - 1)
    return {
        "Busyness": weighted.sum() / change if change else 0,
        "Coarseness": 1 / weighted.sum() if weighted.any() else 1e6,
        "Complexity": np.vdot(apart, np.add.outer(weighted, weighted) / pair_share) / count,
        "Contrast": share @ apart**2 @ share / pairs * difference.sum() / count if pairs else 0,
        "Strength": np.vdot(pair_share, apart**2) / difference.sum() if difference.any() else 0,
    }
