"""What the CPU kernels share. Importing it loads numba."""

import numpy as np
from numba import njit

Array = np.ndarray
F = np.float32  # numba widens to float64 whatever meets a plain number
U = np.uint32  # an unsigned index needs no check for counting from the end
kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "nsz"})
