"""Sets how the CPU kernels are compiled.

There is no fast-math here, and there must never be: every worker has to learn the same bits from the same lessons.
Numba's cache notices changes to a kernel's own file only, so delete `__pycache__` after editing what one imports.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Masks = NDArray[np.int8]
Codes = NDArray[np.uint32]
Hashes = NDArray[np.uint64]
Integers = NDArray[np.int64]
Floats = NDArray[np.float32]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compiles a function as an entry point from Python, which is cached on disk and runs without the GIL."""
    return cast(_Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def step(function: _Function) -> _Function:
    """Compiles a function to be inlined into kernels. It must allocate nothing, since it skips reference counting."""
    options: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return cast(_Function, numba.njit(error_model="numpy", **options)(function))
