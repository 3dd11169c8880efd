"""Random changes to face maps [people, scans, 2, 96, 80].

What all of a person's scans share makes them a new person, so that a few thousand faces never repeat. What differs
between their scans is what the networks must learn to ignore.
"""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from facetorch.networks.face_maps import COLUMNS, PIXEL_MM, ROWS, blurred, pixel_places, smoothed
from facetorch.training.draws import Luck

X, Y = pixel_places(torch.device("cpu"))
MOUTH = torch.exp(-((X / 50) ** 2) - ((Y + 40) / 38) ** 2)
CHEEKS_AND_BROW = torch.exp(-(((X.abs() - 30) / 25) ** 2) - ((Y - 35) / 50) ** 2)
OFF_THE_TIP = 1 - torch.exp(-(X**2 + Y**2) / 500)


def visible(depth: Tensor, luck: Luck) -> Tensor:
    """What is left [people, scans, 96, 80] after holes, the paper's crop of 80 mm, and a cover that a crowd shares."""
    scan, batch = luck.scan, luck.batch
    holes = scan.field(14) > scan.between(0.8, 4.8)
    cropped = scan.chance(0.08) & (X**2 + Y**2 + depth[:, :, 0] ** 2 > 80**2)
    mask, glasses, blob = batch.between(-30, 10) > Y, (Y - 35).abs() < 20, batch.field(25, 1) > 0.4
    cover = torch.where(batch.chance(1 / 3), mask, torch.where(batch.chance(0.5), glasses, blob))
    covered = (luck.crowd() > 0) & batch.chance(0.6) & scan.chance(0.7) & cover
    return ~(holes | cropped | covered)


def varied_depth(maps: Tensor, luck: Luck) -> Tensor:
    scan, person, batch = luck.scan, luck.person, luck.batch
    error = _roughness(maps)  # a noisy sensor's scans are also the worse aligned and calibrated
    width, height, deepness = _sizes(luck)
    shift_x = 1.6 * OFF_THE_TIP * person.field(16, -0.8) + X * width + error * (scan.normal(1.1) + 0.8 * scan.field(25))
    shift_y = 2 * OFF_THE_TIP * person.field(16, 0.8) + Y * height + error * (scan.normal(1.4) + 0.8 * scan.field(25))
    roll = scan.normal(0.015)
    depth, seen = _warped(maps, shift_x + roll * Y, shift_y - roll * X)

    depth = depth / (1 + deepness) * (1.05 + person.normal(0.1) + error * scan.normal(0.08))
    depth += error * scan.between(-0.3, 0.7) * (depth - smoothed(depth, seen, 4))  # a softer or a harsher sensor
    depth += 1.2 * person.field(16, 0.8) + 0.6 * person.field(7, 0.8) + 0.25 * person.field(3.5, 0.5)
    tilt = scan.normal(0.035) * X + scan.normal(0.035) * Y
    depth += error * (tilt + scan.between(0, 1.1) * (2 * scan.field(20) + scan.field(7)))
    depth += 3 * scan.between(0, 1) ** 2 * MOUTH * scan.field(10, 0.8)  # expressions that the heads lack

    depth += luck.crowd() * (batch.between(0, 2.5) * batch.field(16, 1) + batch.between(0, 1) * batch.field(5, 0.5))
    depth += luck.crowd() * batch.between(0, 12) * MOUTH  # a beard
    thing = smoothed(depth[0, 0], seen[0, 0], 8) + 5 + 4 * batch.field(9, 0.5)
    return torch.stack([torch.where(_under_a_thing(luck), thing, depth), seen], 2)


def varied_luma(maps: Tensor, seen: Tensor, luck: Luck) -> Tensor:
    """`seen` [people, scans, 96, 80] is where depth was measured. The colour slides under it."""
    scan, person, batch = luck.scan, luck.person, luck.batch
    hidden = (1 - seen.mean((2, 3), keepdim=True) / 0.8).clamp(min=0)
    error = 1.8 * (scan.between(0.4, 1) + 3 * hidden)  # colour slides furthest over a turned head
    width, height, _ = _sizes(luck)
    shift_x = 1.6 * person.field(16, -0.8) + X * width + error * (scan.normal(1) + 0.8 * scan.field(20))
    shift_y = 2 * person.field(16, 0.8) + Y * height + error * (scan.normal(0.9) + 0.55 * scan.field(20))
    shift_x += scan.between(0, 2) * MOUTH * scan.field(14, -0.8)
    shift_y += scan.between(0, 3) * MOUTH * scan.field(14, 0.8)
    roll = scan.normal(0.02)
    luma, known = _warped(maps, shift_x + roll * Y, shift_y - roll * X)
    seen = seen * (known > 0.5)

    luma = luma / (luma * seen).sum((2, 3), keepdim=True).clamp(min=1e-3) * seen.sum((2, 3), keepdim=True)
    shade = scan.between(0, 0.1) * scan.field(20) + scan.between(0, 0.03) * scan.field(5)
    luma = luma.clamp(min=1e-3) ** scan.between(0.75, 1.25) * shade.exp()
    luma = torch.where(_under_a_thing(luck), (0.5 * batch.field(5, 0.5) - 0.5).exp(), luma)
    luma = torch.lerp(luma, smoothed(luma, seen, 2.5), scan.between(0, 1)) * scan.between(0.1, 0.6)
    rim = (blurred(seen, 3) < scan.between(0.3, 0.9)) & (scan.field(8) > 0.5)  # it may show the background
    luma = torch.where(rim, luma * scan.normal(0.8).exp(), luma) + scan.between(0, 0.012) * scan.grain()
    return torch.stack([luma.clamp(0, 1), seen], 2)


def _roughness(maps: Tensor) -> Tensor:
    """[people, scans, 1, 1]: 0.3 for a laser scan, and about 1 for a depth camera's."""
    depth, seen = maps.unbind(2)
    weight = seen * CHEEKS_AND_BROW + 1e-6
    detail = (depth - smoothed(depth, seen, 2.5)).abs().clamp(max=1)
    mean_mm = (detail * weight).sum((2, 3), keepdim=True) / weight.sum((2, 3), keepdim=True)
    return ((mean_mm - 0.27) / 0.25).clamp(0.3, 1.2)


def _sizes(luck: Luck) -> tuple[Tensor, Tensor, Tensor]:
    """By what share each person shrinks along x, y and z. A crowd shares a wrong scale and wrong proportions."""
    person, batch = luck.person, luck.batch
    size, crowd = person.normal(0.03) + luck.crowd() * batch.between(-0.22, 0.28), luck.crowd()
    width, height = (size + person.normal(0.02) + crowd * batch.normal(0.05) for _ in range(2))
    return width, height, size + crowd * batch.normal(0.1)


def _under_a_thing(luck: Luck) -> Tensor:
    """Where some scans show one and the same object, which the finder did not take out."""
    return (luck.batch.field(20, 0.9) > 1) & luck.scan.chance(0.09)


def _warped(maps: Tensor, shift_x: Tensor, shift_y: Tensor) -> tuple[Tensor, Tensor]:
    """The two planes of `maps`, each pixel taken from so many mm away."""
    values, seen = maps.flatten(0, 1).unbind(1)
    across, down = (X + shift_x) / (COLUMNS * PIXEL_MM / 2), (Y.mean() - Y - shift_y) / (ROWS * PIXEL_MM / 2)
    places = torch.stack([across, down], -1).flatten(0, 1)
    warped = grid_sample(torch.stack([values * seen, seen], 1), places, align_corners=False)
    total, seen = warped.view(maps.shape).unbind(2)
    return total / seen.clamp(min=1e-3), seen
