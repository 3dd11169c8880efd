"""What the CPU kernels share. Importing it loads numba."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numba import njit

Array = np.ndarray
F = np.float32  # numba widens to float64 whatever meets a plain number
U = np.uint32  # an unsigned index needs no check for counting from the end
kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "nsz"})


def on_cores(work: Callable[[int], object], count: int) -> None:
    """`work` for each of `count` faces, on as many threads as torch uses. It must release the GIL."""
    threads = min(torch.get_num_threads(), count)

    def share(thread: int) -> None:
        for face in range(thread, count, threads):
            work(face)

    if threads == 1:
        share(0)
    elif threads:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(share, range(threads)))
