"""The one way in which kernels are compiled."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., object])


def kernel(function: _Function) -> _Function:
    """Compiles on first use. Kernels release the GIL, so plain threads run them, which is safe after fork."""
    try:
        return cast(_Function, numba.njit(function, cache=True, nogil=True, error_model="numpy"))
    except RuntimeError:
        # Numba found no folder to write its cache to, as in a read-only container.
        return cast(_Function, numba.njit(function, nogil=True, error_model="numpy"))
