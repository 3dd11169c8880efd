"""The filters of `filters.py` for one float32 image [H, W], of which the CPU's kernels are made. Masks hold 0 and 1."""

import numpy as np

from facetorch.jit import Array, F, U, exact_jit, inline_jit

# How `over_3x3` combines pixels. As NumPy numbers they share one compiled form.
MINIMUM, MAXIMUM, SUM, BLUR = np.arange(4)


@inline_jit
def _combine(how: int, before: F, pixel: F, after: F) -> F:
    if how == MINIMUM:
        return min(before, pixel, after)
    if how == MAXIMUM:
        return max(before, pixel, after)
    if how == SUM:
        return before + after + pixel
    return (before + after + (pixel + pixel)) * F(0.25)


@exact_jit
def over_3x3(how: int, image: Array, out: Array) -> Array:
    """Fills and returns `out`, which may be `image` itself."""
    height, width = image.shape
    across = np.empty((height, width), F)
    for y in range(height):
        across[y, 0] = _combine(how, image[y, 0], image[y, 0], image[y, 1])
        for x in range(width - 2):
            across[y, x + 1] = _combine(how, image[y, x], image[y, x + 1], image[y, x + 2])
        across[y, -1] = _combine(how, image[y, -2], image[y, -1], image[y, -1])
    for y in range(height):
        above, below = max(y - 1, 0), min(y + 1, height - 1)
        for x in range(width):
            out[y, x] = _combine(how, across[above, x], across[y, x], across[below, x])
    return out


@inline_jit
def slopes(image: Array, y: int, x: int) -> tuple[F, F]:
    """One pixel of `filters.gradient`."""
    height, width = image.shape
    along_x = image[y, U(min(x + 1, width - 1))] - image[y, U(max(x - 1, 0))]
    along_y = image[max(y - 1, 0), x] - image[min(y + 1, height - 1), x]
    return along_x * F(0.5), along_y * F(0.5)


@inline_jit
def _middle(a: F, b: F, c: F) -> F:
    return min(max(c, min(a, b)), max(a, b))


@exact_jit
def median(image: Array) -> Array:
    height, width = image.shape
    out = np.empty((height, width), F)
    low, middle, high = np.empty(width + 2, F), np.empty(width + 2, F), np.empty(width + 2, F)
    for y in range(height):
        above, below = max(y - 1, 0), min(y + 1, height - 1)
        for x in range(width):
            a, b, c = image[above, x], image[y, x], image[below, x]
            low[x + 1], middle[x + 1], high[x + 1] = min(a, b, c), _middle(a, b, c), max(a, b, c)
        low[0], middle[0], high[0] = low[1], middle[1], high[1]
        low[-1], middle[-1], high[-1] = low[-2], middle[-2], high[-2]
        for x in range(width):
            out[y, x] = _middle(
                max(low[x], low[x + 1], low[x + 2]),
                _middle(middle[x], middle[x + 1], middle[x + 2]),
                min(high[x], high[x + 1], high[x + 2]),
            )
    return out


@exact_jit
def halve(image: Array, half: Array) -> None:
    height, width = image.shape
    line = np.empty(width + 2, F)
    for y in range(len(half)):
        above, below = max(2 * y - 1, 0), min(2 * y + 1, height - 1)
        for x in range(width):
            line[x + 1] = (image[above, x] + image[below, x]) * F(0.5) + image[2 * y, x]
        line[0], line[-1] = line[1], line[-2]
        for x in range(half.shape[1]):
            half[y, x] = (line[2 * x] + line[2 * x + 2]) * F(0.5) + line[2 * x + 1]


@exact_jit
def enlarge(image: Array, height: int, width: int) -> Array:
    rows, columns = image.shape
    large, wide = np.empty((height, width), F), np.empty((rows, 2 * columns), F)
    for y in range(rows):
        for x in range(columns - 1):
            wide[y, 2 * x], wide[y, 2 * x + 1] = image[y, x], (image[y, x] + image[y, x + 1]) * F(0.5)
        wide[y, -2] = wide[y, -1] = image[y, -1]
    for y in range(height):
        above, below = y // 2, min((y + 1) // 2, rows - 1)
        for x in range(width):
            large[y, x] = (wide[above, x] + wide[below, x]) * F(0.5)
    return large


@exact_jit
def fill(sums: Array, weight: Array, enough: F) -> None:
    """Turns `sums` [C, H, W] into what `filters.fill` returns."""
    levels = [(sums, weight)]
    while max(weight.shape) > 3:
        height, width = (weight.shape[0] + 1) // 2, (weight.shape[1] + 1) // 2
        half_sums, half_weight = np.empty((len(sums), height, width), F), np.empty((height, width), F)
        for channel in range(len(sums)):
            halve(sums[channel], half_sums[channel])
        halve(weight, half_weight)
        sums, weight = half_sums, half_weight
        levels.append((sums, weight))

    for channel in range(len(sums)):
        sums, weight = levels[-1]
        wider = np.empty(weight.shape, F)
        total = over_3x3(SUM, weight, wider)[1, 1]
        wider.fill(over_3x3(SUM, sums[channel], wider)[1, 1] / max(total, F(1e-6)))
        for level in range(len(levels) - 1, -1, -1):
            sums, weight = levels[level]
            image, (height, width) = sums[channel], weight.shape
            if level < len(levels) - 1:
                wider = enlarge(wider, height, width)
            for y in range(height):
                for x in range(width):
                    lacking = max(enough - weight[y, x], F(0))
                    image[y, x] = (wider[y, x] * lacking + image[y, x]) / (lacking + weight[y, x])
            wider = image


@inline_jit
def _either_side(place: F, size: int) -> tuple[U, U, F, F]:
    """The pixels before and after `place`, and their shares, which are 0 for those outside."""
    place = min(place, F(size)) if place > F(-1) else F(-1)
    floor = np.floor(place)
    before, last = int(floor), size - 1
    share_before = F(1) - (place - floor) if 0 <= before <= last else F(0)
    share_after = place - floor if before < last else F(0)
    return U(min(max(before, 0), last)), U(min(before + 1, last)), share_before, share_after


@inline_jit
def sample(images: Array, layer: int, column: F, row: F) -> F:
    """Bilinear lookup in one of `images` [C, H, W], which is 0 outside."""
    top, bottom, top_share, bottom_share = _either_side(row, images.shape[1])
    left, right, left_share, right_share = _either_side(column, images.shape[2])
    upper = images[layer, top, left] * left_share + images[layer, top, right] * right_share
    lower = images[layer, bottom, left] * left_share + images[layer, bottom, right] * right_share
    return upper * top_share + lower * bottom_share
