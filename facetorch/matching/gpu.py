"""The exact matcher for GPUs: one Triton program takes a pair of faces from short vectors to its sum.

Tensor cores give every entry a lower bound, from float16 short vectors. Greedy then runs on the bounds, with each
row's minimum in registers. An entry that comes up as the smallest gets its true float32 distance and is put back; it is
picked when it comes up again. A program is one warp, so that many pairs share a multiprocessor and hide each other's
waits for memory.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from facetorch.devices import batch_size, full_precision, in_batches
from facetorch.face import Features
from facetorch.kernels import once_per_variant
from facetorch.matching import rounds
from facetorch.matching.bounds import RADIUS, SLACK, Costs, Shortener, bounded_sums, choose_shorteners

COSTS = Costs(widths=(32, 64), search=1e8, project=2, refine=60, visit=10000)  # by arithmetic, for an H100
MOST_PAIRS = 1 << 15  # in one launch
SHORT_MULTIPLE = 32  # short vectors are padded to whole products

# A key is a squared distance's bits, with the lowest one set if it is the true distance. Keys sort as the distances do.
GONE = tl.constexpr(2**31 - 1)


def pair_sums(a: Features, b: Features, pairs: Tensor, best: int, costs: Costs = COSTS) -> Tensor:
    """The sum of the picked distances between `a[i]` and `b[j]`, for each column (i, j) of `pairs`."""
    (_, height, depth), width = a.values.shape, b.values.shape[1]

    def kernel(shortener: Shortener, pairs: Tensor, patience: int) -> Tensor:
        self_check(a.device, height, width, depth, triton.cdiv(shortener.width, SHORT_MULTIPLE) * SHORT_MULTIPLE)
        return _sums(a, b, pairs, best, shortener, patience)

    chosen = choose_shorteners(costs, a, b, pairs.shape[1], best)
    return bounded_sums(kernel, costs, chosen, height * width, pairs, best)


def _sums(a: Features, b: Features, pairs: Tensor, best: int, shortener: Shortener, patience: int) -> Tensor:
    left = _side(a, shortener)
    right = left if b is a else _side(b, shortener)
    sizes = launch_sizes(a.values.shape[1], b.values.shape[1], a.values.shape[2], left[1].shape[2])
    slack = SLACK + 2 * RADIUS * 2**-11  # float16 rounds both vectors

    def launch(part: slice) -> Tensor:
        i, j = pairs[0, part].clone(), pairs[1, part].clone()  # aligned, or each offset would compile again
        keys = i.new_empty(len(i), sizes["ROWS"] * (sizes["COLUMNS"] + 1), dtype=torch.int32)
        sums = a.values.new_empty(len(i))
        with torch.cuda.device_of(sums):
            match_pair[(len(i),)](*left, *right, i, j, keys, sums, best, patience, shortener.scale, slack, **sizes)
        return sums

    size = min(batch_size(a.device, 4 * sizes["ROWS"] * sizes["COLUMNS"]), MOST_PAIRS)
    return torch.cat(list(in_batches(launch, pairs.shape[1], size)))


@once_per_variant
@full_precision()
def self_check(device: torch.device, height: int, width: int, depth: int, short: int) -> None:
    """Raise unless the variant that is compiled for these sizes equals the torch form on `device`."""
    generator = torch.Generator().manual_seed(0)
    kept = depth if short >= depth else short - 1  # the elements that short vectors keep
    strong = torch.linspace(0, kept - 1, 6, device="cpu").long().unique()

    def faces(count: int) -> Features:
        """Small integers, which tie and are exact: a few strong axes, and a few ones anywhere."""
        values = (torch.rand(2, count, depth, generator=generator, device="cpu") < min(5 / depth, 0.5)).float()
        values[..., strong] = torch.randint(12, (2, count, len(strong)), generator=generator, device="cpu").float()
        mask = torch.rand(2, count, generator=generator, device="cpu") < 0.8
        mask[:, -1] = True
        return Features((values + 1000).where(mask[..., None], torch.nan), mask).to(device)

    a, b, pairs = faces(height), faces(width), torch.tensor([[0, 1], [1, 0]], device=device)
    b.values[1, -1] = a.values[0, -1]
    b.values[1, -1, -1] += 1  # a sure pick in the last row and column, which differ in the last element
    axes = (
        None if kept == depth else torch.eye(depth, short, device=device) * (torch.arange(short, device=device) < kept)
    )
    shortener = Shortener(torch.full((depth,), 1000.0, device=device), RADIUS / 30, axes)
    sums = _sums(a, b, pairs, 20, shortener, height * width)
    torch.testing.assert_close(sums, rounds.pair_sums(a, b, pairs, 20), rtol=1e-5, atol=0)


def _side(faces: Features, shortener: Shortener) -> tuple[Tensor, Tensor, Tensor]:
    """Features, short vectors, and their squared lengths: infinite where masked, less the product's rounding."""
    short = shortener.rounded(faces.values, torch.float16, SHORT_MULTIPLE)
    norms = torch.linalg.vector_norm(short, dim=2, dtype=torch.float32).square_()
    values = faces.values.clone() if faces.values.data_ptr() % 16 else faces.values  # or it would be another variant
    return values, short, (norms * (1 - (short.shape[2] + 16) * 2**-22)).where(faces.mask, torch.inf)


def launch_sizes(height: int, width: int, depth: int, short: int) -> dict[str, Any]:
    """The kernel's constants and launch options, for faces of `height` and `width` features of length `depth`."""
    warps = min(max(triton.next_power_of_2(max(height, width)) // 512, 4 if short > 128 else 1), 16)
    tile = 64 if warps >= 4 else 32
    rows, columns = (triton.cdiv(count, tile) * tile for count in (height, width))
    sizes = {"HEIGHT": height, "WIDTH": width, "DEPTH": depth, "SHORT": short, "ROWS": rows, "COLUMNS": columns}
    sizes |= {"ROW_LANES": triton.next_power_of_2(rows), "COLUMN_LANES": triton.next_power_of_2(columns)}
    sizes |= {"DEPTH_LANES": min(triton.next_power_of_2(depth), 1024), "TILE": tile, "CHUNK": 32 if short % 64 else 64}
    return sizes | {"num_warps": warps, "num_stages": 2}


@triton.jit(do_not_specialize=["best", "patience"])
def match_pair(  # type: ignore[no-untyped-def]
    a_values,  # [P, HEIGHT, DEPTH] float32
    a_short,  # [P, HEIGHT, SHORT] float16
    a_norms,  # [P, HEIGHT] float32
    b_values,  # likewise, with WIDTH
    b_short,
    b_norms,
    first,  # [N] int64
    second,
    keys,  # [N, ROWS * COLUMNS + ROWS] int32: scratch for each pair's matrix, then its rows' minima
    sums,  # [N] float32; NaN for a pair that needs more than `patience` true distances
    best,
    patience,
    scale,
    slack,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
    SHORT: tl.constexpr,
    ROWS: tl.constexpr,  # HEIGHT in whole tiles
    COLUMNS: tl.constexpr,
    ROW_LANES: tl.constexpr,  # ROWS as a power of two
    COLUMN_LANES: tl.constexpr,
    DEPTH_LANES: tl.constexpr,
    TILE: tl.constexpr,
    CHUNK: tl.constexpr,  # elements of the short vectors in one product
):
    pair = tl.program_id(0).to(tl.int64)
    a_start, b_start = tl.load(first + pair) * HEIGHT, tl.load(second + pair) * WIDTH
    a_values, a_short, a_norms = a_values + a_start * DEPTH, a_short + a_start * SHORT, a_norms + a_start
    b_values, b_short, b_norms = b_values + b_start * DEPTH, b_short + b_start * SHORT, b_norms + b_start
    keys += pair * (ROWS * (COLUMNS + 1))

    # Bounds, a tile at a time.
    unit, chunk = 1 / scale, tl.arange(0, CHUNK)
    for top in range(0, ROWS, TILE):
        down = top + tl.arange(0, TILE)
        down_norms = tl.load(a_norms + down, down < HEIGHT, float("inf"))
        down_short = a_short + tl.minimum(down, HEIGHT - 1)[:, None] * SHORT + chunk[None, :]
        least = tl.full((TILE,), GONE, tl.int32)
        for start in range(0, COLUMNS, TILE):
            across = start + tl.arange(0, TILE)
            across_short = b_short + tl.minimum(across, WIDTH - 1)[None, :] * SHORT + chunk[:, None]
            product = tl.zeros((TILE, TILE), tl.float32)
            for offset in range(0, SHORT, CHUNK):
                product = tl.dot(tl.load(down_short + offset), tl.load(across_short + offset), product)
            norms = down_norms[:, None] + tl.load(b_norms + across, across < WIDTH, float("inf"))[None, :]
            bound = tl.maximum(tl.sqrt(tl.maximum(norms - 2 * product, 0.0)) - slack, 0.0) * unit
            tile = tl.where(norms < float("inf"), (bound * bound).to(tl.int32, bitcast=True) & -2, GONE)
            tl.store(keys + down[:, None] * COLUMNS + across[None, :], tile)
            least = tl.minimum(least, tl.min(tile, 1))
        tl.store(keys + ROWS * COLUMNS + down, least)
    tl.debug_barrier()

    # Lazy greedy. A row's minimum may be out of date, but is never too high.
    rows, columns = tl.arange(0, ROW_LANES), tl.arange(0, COLUMN_LANES)
    minima = tl.load(keys + ROWS * COLUMNS + rows, rows < ROWS, GONE)
    # GONE for a struck column, else 0. Zeros made from a loaded row share its layout, which saves a shuffle a step.
    struck = tl.load(keys + columns, columns < COLUMNS, 0) >> 31
    key, total, missing, allowed = tl.min(minima), 0.0, best, patience
    while (missing > 0) & (key != GONE) & (allowed >= 0):
        row = tl.min(tl.where(minima == key, rows, ROW_LANES))
        line = tl.load(keys + row * COLUMNS + columns, columns < COLUMNS, GONE) | struck
        lowest = tl.min(line)
        if lowest == key:
            column = tl.min(tl.where(line == key, columns, COLUMN_LANES))
            if (key & 1) == 1:
                total += tl.sqrt_rn((key - 1).to(tl.float32, bitcast=True))
                struck = tl.where(columns == column, GONE, struck)
                lowest = tl.full((), GONE, tl.int32)
                missing -= 1
            else:
                squares = tl.zeros((DEPTH_LANES,), tl.float32)
                for base in range(0, DEPTH, DEPTH_LANES):
                    places = base + tl.arange(0, DEPTH_LANES)
                    x = tl.load(a_values + row.to(tl.int64) * DEPTH + places, places < DEPTH, 0.0)
                    y = tl.load(b_values + column.to(tl.int64) * DEPTH + places, places < DEPTH, 0.0)
                    squares += (x - y) * (x - y)
                true_key = tl.sum(squares).to(tl.int32, bitcast=True) | 1
                tl.store(keys + row * COLUMNS + column, true_key)
                tl.debug_barrier()
                lowest = tl.min(tl.where(columns == column, true_key, line))
                allowed -= 1
        minima = tl.where(rows == row, lowest, minima)
        key = tl.min(minima)
    tl.store(sums + pair, tl.where(allowed >= 0, total, float("nan")))
