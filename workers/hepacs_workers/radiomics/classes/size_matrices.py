"""GLRLM, GLSZM and GLDM. Each counts things by grey level and size, so they share their formulas."""

import numpy as np
from numpy.typing import NDArray

from hepacs_workers.radiomics import kernels
from hepacs_workers.radiomics.classes.entropy import entropy
from hepacs_workers.radiomics.grey_levels import GreyLevels


def _names(small: str, large: str, size: str, thing: str, after_level: str) -> dict[str, str]:
    return {
        "small": f"{small}Emphasis",
        "large": f"{large}Emphasis",
        "low": f"LowGrayLevel{after_level}Emphasis",
        "high": f"HighGrayLevel{after_level}Emphasis",
        "small low": f"{small}LowGrayLevelEmphasis",
        "small high": f"{small}HighGrayLevelEmphasis",
        "large low": f"{large}LowGrayLevelEmphasis",
        "large high": f"{large}HighGrayLevelEmphasis",
        "level spread": "GrayLevelNonUniformity",
        "level spread share": "GrayLevelNonUniformityNormalized",
        "size spread": f"{size}NonUniformity",
        "size spread share": f"{size}NonUniformityNormalized",
        "level variance": "GrayLevelVariance",
        "size variance": f"{thing}Variance",
        "entropy": f"{thing}Entropy",
        "percentage": f"{thing}Percentage",
    }


GLRLM_NAMES = _names("ShortRun", "LongRun", "RunLength", "Run", "Run")
GLSZM_NAMES = _names("SmallArea", "LargeArea", "SizeZone", "Zone", "Zone")
GLDM_NAMES = _names("SmallDependence", "LargeDependence", "Dependence", "Dependence", "")
del GLDM_NAMES["level spread share"], GLDM_NAMES["percentage"]

_LOWEST_BIT = np.bitwise_count((np.arange(1 << 13) & -np.arange(1 << 13)) - 1)


def glrlm_features(grey: GreyLevels) -> dict[str, float]:
    """Runs of one level, as the mean over the directions in which the region is more than a voxel long."""
    lattice = grey.lattice
    offsets = lattice.offsets[lattice.has_lines]
    if not len(offsets):
        return {}
    reached = np.zeros((len(offsets), lattice.longest_side + 1, len(grey.histogram)), np.int32)
    position = np.zeros(lattice.size, np.uint16)
    for offset, counts in zip(offsets, reached, strict=True):
        kernels.count_run_steps(grey.levels, lattice.voxels, offset, position, counts)
    longest = np.count_nonzero(reached.any(axis=(0, 2)))
    runs = reached[:, :longest] - reached[:, 1 : longest + 1]
    return _features(runs, np.arange(1, longest + 1), GLRLM_NAMES)


def glszm_features(grey: GreyLevels) -> dict[str, float]:
    """Connected zones of one level."""
    lattice, levels = grey.lattice, len(grey.histogram)
    parent = np.zeros(lattice.size, np.int32)
    like_before = grey.neighbourhoods[0]
    kernels.join_zones(like_before, lattice.voxels, lattice.offsets, lattice.touching, _LOWEST_BIT, parent)
    roots = np.flatnonzero(parent < 0)
    zone_sizes = -parent[roots]
    # A row for each size that occurs: one for every size up to the largest could take gigabytes.
    occurs = np.zeros(zone_sizes.max() + 1, bool)
    occurs[zone_sizes] = True
    sizes = np.flatnonzero(occurs)
    rows = np.empty(len(occurs), np.int32)
    rows[sizes] = np.arange(len(sizes))
    zones = np.bincount(rows[zone_sizes] * levels + grey.levels[roots] - 1, minlength=len(sizes) * levels)
    return _features(zones.reshape(1, len(sizes), levels), sizes, GLSZM_NAMES)


def gldm_features(grey: GreyLevels) -> dict[str, float]:
    """Each voxel with its neighbours of the same level."""
    dependences = grey.neighbourhoods[1].T
    return _features(dependences[None], np.arange(1, len(dependences) + 1), GLDM_NAMES)


def _features(
    counts: NDArray[np.integer], sizes: NDArray[np.int64], names: dict[str, str]
) -> dict[str, float]:
    """The mean features of matrices [matrix, size, level]."""
    totals = counts.sum(axis=(1, 2))
    shares = counts / totals[:, None, None]
    by_size, by_level = counts.sum(axis=2) / totals[:, None], counts.sum(axis=1) / totals[:, None]
    size, level = sizes.astype(float), np.arange(1.0, counts.shape[2] + 1)
    powers = np.array([[-2], [0], [2]])
    emphasis = size**powers @ shares.mean(axis=0) @ (level**powers).T
    level_spread, size_spread = (by_level**2).sum(axis=1), (by_size**2).sum(axis=1)
    mean_size, mean_level = by_size @ size, by_level @ level
    count = len(counts)
    features = {
        "small": emphasis[0, 1],
        "large": emphasis[2, 1],
        "low": emphasis[1, 0],
        "high": emphasis[1, 2],
        "small low": emphasis[0, 0],
        "small high": emphasis[0, 2],
        "large low": emphasis[2, 0],
        "large high": emphasis[2, 2],
        "level spread": level_spread @ totals / count,
        "level spread share": level_spread.sum() / count,
        "size spread": size_spread @ totals / count,
        "size spread share": size_spread.sum() / count,
        "level variance": np.vdot(by_level, (level - mean_level[:, None]) ** 2) / count,
        "size variance": np.vdot(by_size, (size - mean_size[:, None]) ** 2) / count,
        "entropy": entropy(shares) / count,
        "percentage": (1 / mean_size).sum() / count,
    }
    return {name: features[formula] for formula, name in names.items()}
