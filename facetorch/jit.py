"""The options and aliases that numba kernels share. Importing it loads numba.

numba compiles a kernel afresh only when its own file changes. After editing a constant or a helper that it takes from
another file, delete the `.nbi` files in `__pycache__`.
"""

from typing import Any

import numpy as np
from numba import njit

Array = np.ndarray
F = np.float32  # numba widens to float64 whatever meets a plain number
U = np.uint32  # an unsigned index needs no check for counting from the end

OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
exact_jit = njit(cache=True, **OPTIONS)  # rounds as torch does
fast_jit = njit(cache=True, fastmath={"contract", "nsz"}, **OPTIONS)  # may fuse a multiply with an add
summing_jit = njit(cache=True, fastmath={"contract", "nsz", "reassoc"}, **OPTIONS)  # may also reorder a sum's terms
NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}  # which saves compiling them
inline_jit = njit(forceinline=True, **NO_WRAPPERS, **OPTIONS)  # only other kernels can call it
