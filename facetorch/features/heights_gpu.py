"""The Triton twin of `heights.heights`. A node's whole search stays in registers."""

from inspect import unwrap

import torch
import triton
import triton.language as tl
from torch import Tensor

from facetorch.features.heights import LEAST_SLOPE, SETTLED_MM
from facetorch.features.heights import heights as any_form
from facetorch.kernels import once_per_variant

CONSTANTS = {"LEAST_SLOPE": LEAST_SLOPE, "SETTLED": SETTLED_MM, "BLOCK": 128}


def heights(depth: Tensor, axes: Tensor, nodes: Tensor, lookups: int) -> Tensor:
    self_check(depth.device, lookups)
    return _launch(depth, axes, nodes, lookups)


def _launch(depth: Tensor, axes: Tensor, nodes: Tensor, lookups: int) -> Tensor:
    out = depth.new_empty(*axes.shape[:2], nodes.shape[1])
    tensors = (value.contiguous() for value in (depth, axes, nodes, out))
    grid = axes.shape[:2].numel(), triton.cdiv(nodes.shape[1], CONSTANTS["BLOCK"])
    if out.numel():
        with torch.cuda.device_of(out):
            search[grid](*tensors, *depth.shape[1:], *out.shape[1:], LOOKUPS=lookups, **CONSTANTS)
    return out


@once_per_variant
def self_check(device: torch.device, lookups: int) -> None:
    """Raise unless the variant for this many `lookups` equals the torch form on `device`."""
    depth = torch.arange(2 * 9 * 11, device=device).mul(0.6).sin().view(2, 9, 11)
    plane = torch.tensor([[0.9, 0.1, -0.2], [0.1, -0.9, 0.1], [0.2, 0.1, 0.97], [5, 4, 0]], device=device)
    axes = plane + 0.02 * torch.arange(6, device=device).view(2, 3, 1, 1)
    turns = torch.arange(200, device=device)
    nodes = torch.stack([7 * turns.cos(), 7 * (0.3 * turns).sin(), turns / 50])
    expected = unwrap(any_form)(depth, axes, nodes, lookups)
    torch.testing.assert_close(_launch(depth, axes, nodes, lookups), expected, rtol=0, atol=0.005)


# One compilation serves every size, so the kernel that is checked is the kernel that runs.
@triton.jit(do_not_specialize=["depth", "axes", "nodes", "out", "rows", "columns", "count", "size"])
def search(  # type: ignore[no-untyped-def]
    depth,  # [B, rows, columns]
    axes,  # [B, count, 4, 3]
    nodes,  # [3, size]
    out,  # [B, count, size]
    rows,
    columns,
    count,
    size,
    LOOKUPS: tl.constexpr,
    LEAST_SLOPE: tl.constexpr,
    SETTLED: tl.constexpr,
    BLOCK: tl.constexpr,
):
    patch = tl.program_id(0).to(tl.int64)
    node = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    read = nodes + tl.minimum(node, size - 1)
    u, v, limit = tl.load(read), tl.load(read + size), tl.load(read + 2 * size)
    image, plane = depth + patch // count * rows * columns, axes + 12 * patch
    start_column = tl.load(plane + 9) + u * tl.load(plane) + v * tl.load(plane + 3)
    start_row = tl.load(plane + 10) + u * tl.load(plane + 1) + v * tl.load(plane + 4)
    start_z = tl.load(plane + 11) + u * tl.load(plane + 2) + v * tl.load(plane + 5)
    normal_column, normal_row, normal_z = tl.load(plane + 6), tl.load(plane + 7), tl.load(plane + 8)

    height = tl.zeros((BLOCK,), tl.float32)
    step, before, slope = height, height, height + 1 / normal_z
    low, high = height - 1e30, height + 1e30
    for _ in tl.static_range(LOOKUPS):
        column = tl.minimum(tl.maximum(start_column + height * normal_column, 0.0), columns - 1.0)
        row = tl.minimum(tl.maximum(start_row + height * normal_row, 0.0), rows - 1.0)
        left, top = tl.minimum(column.to(tl.int32), columns - 2), tl.minimum(row.to(tl.int32), rows - 2)
        corner = image + (top * columns + left)
        a, b = tl.load(corner), tl.load(corner + 1)
        c, d = tl.load(corner + columns), tl.load(corner + columns + 1)
        upper, lower = a + (column - left) * (b - a), c + (column - left) * (d - c)
        gap = upper + (row - top) * (lower - upper) - (start_z + height * normal_z)

        moved = tl.abs(step) > SETTLED
        slope = tl.where(moved, tl.maximum((before - gap) / tl.where(moved, step, 1.0), LEAST_SLOPE), slope)
        low, high = tl.where(gap > 0, height, low), tl.where(gap > 0, high, height)
        guess = height + gap / slope
        guess = tl.where((guess < low) | (guess > high), (low + high) * 0.5, guess)
        guess = tl.minimum(tl.maximum(guess, -limit), limit)
        step, before, height = guess - height, gap, guess
    tl.store(out + patch * size + node, height, node < size)
