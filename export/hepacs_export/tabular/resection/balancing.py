"""SMOTE, within each centre."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from imblearn.over_sampling import SMOTE
from numpy.typing import NDArray

from hepacs_export.evaluation.bootstrap import Flags, Floats
from hepacs_export.evaluation.survival import Labels
from hepacs_workers.stages.predict.table_model import Columns


class Balanced(NamedTuple):
    columns: Columns
    yes: Flags
    weight: Floats

    @classmethod
    def joined(cls, parts: Iterable["Balanced"]) -> "Balanced":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def balance(columns: Columns, labels: Labels, centre: NDArray[np.str_]) -> Balanced:
    """Equal classes in every centre, so that a model cannot learn a centre's event rate from its case mix.

    A centre with fewer than two patients of either class says nothing of what separates them. Unless
    there is no other, it is passed over.
    """
    groups = [labels.known & (centre == name) for name in np.unique(centre)]
    usable = [rows for rows in groups if min(labels[rows].counts) >= 2] or [labels.known]
    return Balanced.joined(_balance(columns[rows], labels[rows]) for rows in usable)


def _balance(columns: Columns, labels: Labels) -> Balanced:
    fewer, more = sorted(labels.counts)
    grown, yes = SMOTE(k_neighbors=min(5, fewer - 1), random_state=0).fit_resample(columns, labels.yes)
    weight = np.r_[labels.weight, np.full(more - fewer, labels.weight[labels.yes == yes[-1]].mean())]
    # Made-up rows add no information, so each class weighs only the harmonic mean of the real counts.
    for side in (yes, ~yes):
        weight[side] *= 2 * fewer * more / (fewer + more) / weight[side].sum()
    return Balanced(grown.astype(np.float32), yes, weight)
