"""The Cox models that the shipped ensembles are measured against. Each gives a risk for held-out patients."""

from collections.abc import Sequence

import numpy as np

from hepacs.clinical.vocabulary import VARIABLES
from hepacs_export.evaluation.bootstrap import Flags, Floats
from hepacs_export.evaluation.cox import fit_cox
from hepacs_export.tabular.dataset import Dataset

_RIDGE = 0.05
_BASELINE_COHORTS = ("Gao", "GSE14520", "asaur")
_CUT_OFFS = {"tumour_size": 5, "tumour_count": 1, "afp": 300}
_AGE_LIMITS = (30, 70)


def banded_cox(data: Dataset, inputs: Sequence[str], endpoint: str, held_out: Flags) -> Floats:
    """The baseline: size, number and AFP as yes or no, fitted to the three cohorts that have all inputs."""
    training = ~held_out & np.isin(data.centre, _BASELINE_COHORTS)
    columns = np.column_stack([_banded(data, name) for name in inputs])
    columns = np.where(np.isnan(columns), np.nanmedian(columns[training], axis=0), columns)
    return _risk(columns / columns[training].std(axis=0), data, endpoint, training)[held_out]


def continuous_cox(data: Dataset, inputs: Sequence[str], endpoint: str, held_out: Flags) -> Floats:
    """A stronger rival, given exactly the ensemble's own columns and patients."""
    own = data.with_columns(inputs)
    columns = own.scaled_by(own[~held_out].scaling)
    return _risk(columns.astype(float), data, endpoint, ~held_out)[held_out]


def _risk(columns: Floats, data: Dataset, endpoint: str, training: Flags) -> Floats:
    fit = fit_cox(columns[training], data.follow_up[endpoint][training], data.centre[training], _RIDGE)
    return (columns * fit.coefficients).sum(axis=1)


def _banded(data: Dataset, name: str) -> Floats:
    column = data.names.index(name)
    low, high = data.low[:, column], data.high[:, column]
    if name == "age":
        banded = (low.clip(*_AGE_LIMITS) + high.clip(*_AGE_LIMITS)) / 2
        values = np.where(low == high, low, banded)
    elif name in _CUT_OFFS:
        # A band that is open upwards is "high" by its cohort's own cut-off.
        values = (low > _CUT_OFFS[name]) | (high == VARIABLES[name].plausible[1])
    else:
        values = low
    return np.where(np.isfinite(low), values, np.nan)
