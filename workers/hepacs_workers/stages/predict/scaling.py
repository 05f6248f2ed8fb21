"""From recorded values to a model's columns. Training and prediction both use this."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hepacs.clinical.vocabulary import VARIABLES
from hepacs.domain.result import Value

Floats = NDArray[np.float64]

_QUANTILES = np.linspace(0, 1, 41)
# How far past the range seen in training is "far", as a share of that range on the compressed scale.
# A model reads dozens of features, so one of them passes a narrow margin by chance alone.
_CLINICAL_MARGIN = 0.1
_RADIOMIC_MARGIN = 0.25


class ColumnScale(Value):
    """One column of a `Scaling`, as a manifest keeps it."""

    knee: float
    mean: float
    deviation: float
    quantiles: list[float]


@dataclass(frozen=True)
class Scaling:
    """Compresses long tails, holds values to the range seen in training, and takes z-scores.

    Values come as spans from `low` to `high`. A bound or a band, such as ">1210", stands for the mean
    of the exact training values within it. An unknown value spans everything; only training passes one.
    """

    names: Sequence[str]
    knee: Floats
    """The scale is linear below this size and logarithmic above it."""
    mean: Floats
    deviation: Floats
    quantiles: Floats

    @classmethod
    def fit(cls, names: Sequence[str], low: Floats, high: Floats) -> "Scaling":
        exact = np.where(low == high, low, np.nan)
        # A column that is given only in bands has their lower ends to tell the patients apart.
        exact = np.where(np.isnan(exact).all(axis=0) & np.isfinite(low), low, exact)
        quantiles = _quantiles(exact)
        knee = _quantiles(np.where(quantiles == 0, np.nan, np.abs(quantiles)).T)[:, len(_QUANTILES) // 4]
        knee[knee == 0] = 1
        unstandardised = cls(names, knee, np.zeros(len(names)), np.ones(len(names)), quantiles)
        compressed = unstandardised._compress(low, high)
        deviation = compressed.std(axis=0)
        return cls(names, knee, compressed.mean(axis=0), np.where(deviation > 1e-9, deviation, 1), quantiles)

    @classmethod
    def from_columns(cls, columns: dict[str, ColumnScale]) -> "Scaling":
        fields = ("knee", "mean", "deviation", "quantiles")
        return cls(
            list(columns), *(np.array([getattr(c, field) for c in columns.values()]) for field in fields)
        )

    def column(self, index: int) -> ColumnScale:
        return ColumnScale(
            knee=self.knee[index],
            mean=self.mean[index],
            deviation=self.deviation[index],
            quantiles=self.quantiles[index].tolist(),
        )

    def apply(self, low: Floats, high: Floats) -> NDArray[np.float32]:
        """Rounded to float32 here, so that a tree splits the same values in scikit-learn and in ONNX."""
        return ((self._compress(low, high) - self.mean) / self.deviation).astype(np.float32)

    def far_outside(self, low: Floats, high: Floats) -> NDArray[np.bool_]:
        least, most = np.arcsinh(self.quantiles[:, [0, -1]].T / self.knee)
        shares = [_CLINICAL_MARGIN if name in VARIABLES else _RADIOMIC_MARGIN for name in self.names]
        margin = (most - least) * shares
        return (np.arcsinh(high / self.knee) < least - margin) | (np.arcsinh(low / self.knee) > most + margin)

    def _compress(self, low: Floats, high: Floats) -> Floats:
        compressed = np.arcsinh(low.clip(self.quantiles[:, 0], self.quantiles[:, -1]) / self.knee)
        rows, columns = np.nonzero(low != high)
        seen = self.quantiles[columns]
        inside = (seen >= low[rows, columns, None]) & (seen <= high[rows, columns, None])
        total = (np.arcsinh(seen / self.knee[columns, None]) * inside).sum(axis=1)
        count = inside.sum(axis=1)
        compressed[rows, columns] = np.where(
            count > 0, total / np.maximum(count, 1), compressed[rows, columns]
        )
        return compressed


def _quantiles(values: Floats) -> Floats:
    """For each column, values at even ranks, passing over NaN; zeros for a column with none."""
    ranks = np.rint(np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0)[:, None] * _QUANTILES).astype(int)
    return np.nan_to_num(np.take_along_axis(np.sort(values, axis=0).T, ranks, axis=1))
