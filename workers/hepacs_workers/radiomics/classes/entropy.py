"""Shannon entropy, which most feature classes use."""

import numpy as np
from numpy.typing import NDArray

EPSILON = np.finfo(np.float64).eps


def entropy(shares: NDArray) -> float:
    """In bits, with the epsilon that PyRadiomics adds under the logarithm."""
    present = shares[shares > 0]
    return -float(present @ np.log2(present + EPSILON))
