"""Simulated textures: grey, frontal pictures of faces, with brows, eyes, lips and beards drawn from random numbers.

Lengths are in mm from the nose tip. Each part is drawn as the logarithm of its brightness, so that the parts add up.
"""

import torch
from torch import Tensor

from facetorch.networks.face_maps import PIXEL_MM, blurred, pixel_places, smoothed
from facetorch.training.draws import Luck

X, Y = pixel_places(torch.device("cpu"))
SIDE = X.abs()  # the distance from the face's middle


def painted(plain: Tensor, luck: Luck) -> Tensor:
    """Maps [people, scans, 2, 96, 80] of luma, from each person's `plain` depth maps [people, 1, 2, 96, 80]."""
    depth, known = plain.unbind(2)
    eye_x, eye_y, mouth_y = luck.person.between(29, 35), luck.person.between(30, 39), luck.person.between(-38, -28)
    smile = luck.scan.sometimes(0.35, 1)
    albedo = _skin(luck) + _nostrils(luck) + _beard(mouth_y, luck) + _hair(luck)
    albedo = albedo + _brows(eye_x, eye_y, luck) + _eyes(eye_x, eye_y, smile, luck) + _mouth(mouth_y, smile, luck)
    luma = _lit(albedo, depth, known, luck)
    return torch.stack([luma, (3 * blurred(known, 3)).clamp(max=1).expand_as(luma)], 2)


def _skin(luck: Luck) -> Tensor:
    person = luck.person
    mottling = 0.04 * person.field(14, 1) + 0.035 * person.field(6, 0.8) + 0.025 * person.field(2.5, 0.3)
    moles = person.between(0, 0.3) * _step(4 * (person.field(2.5) - 2.4))
    patches = person.between(0, 0.12) * _step(4 * (person.field(8, 0.9) - 0.8))
    pattern = luck.batch.between(0, 1) * (0.15 * luck.batch.field(10, 1) + 0.08 * luck.batch.field(3))
    return mottling - moles - patches + luck.crowd() * pattern


def _nostrils(luck: Luck) -> Tensor:
    own = luck.person.between
    return -own(0.2, 1) * _spot((SIDE - own(7, 11)) / own(3, 6), (Y + own(7, 12)) / own(2, 3.5))


def _beard(mouth_y: Tensor, luck: Luck) -> Tensor:
    own, crowd = luck.person.between, luck.crowd()
    above_lip = _step((Y - mouth_y - own(3, 7) + X**2 / own(70, 200)) / 2)
    moustache = above_lip * _step((own(-19, -11) - X**2 / own(60, 140) - Y) / 2)
    chin = _step((mouth_y - own(8, 24) + X**2 / own(50, 160) - Y) / own(2, 9)) * _step((own(15, 110) - SIDE) / 6)
    darkness = (own(0, 1.1) + 0.5 * crowd) * moustache + (1.1 * own(0, 1) ** 2 + 0.8 * crowd) * chin
    density = (1 + 0.25 * luck.person.field(3, 0.7)) * (1 + 0.3 * luck.person.field(9, 1))
    return -darkness * density * (luck.person.chance(0.5) | (crowd > 0))


def _hair(luck: Luck) -> Tensor:
    person, scan = luck.person, luck.scan
    hairline = person.between(75, 115) - X**2 / person.between(120, 400) + 5 * person.field(12)
    fringe = scan.normal(5) + scan.sometimes(0.1, 45)
    return -scan.between(0.5, 2) * person.chance(0.85) * _step((Y - hairline + fringe) / 3)


def _brows(eye_x: Tensor, eye_y: Tensor, luck: Luck) -> Tensor:
    own = luck.person.between
    along = (SIDE - eye_x - own(-2, 4)) / own(17, 25)
    raised = luck.scan.sometimes(0.25, 7) - luck.scan.sometimes(0.15, 4)
    line = eye_y + own(11, 20) - own(1, 7) * along**2 + own(-2, 4) * along + raised
    thickness = own(2.2, 5.5) * (1 - own(0, 0.5) * along.clamp(-1, 1))
    return -own(0.2, 1.3) * (1 + 0.25 * luck.person.field(3, 0.7)) * _spot(along**2, (Y - line) / thickness)


def _eyes(eye_x: Tensor, eye_y: Tensor, smile: Tensor, luck: Luck) -> Tensor:
    own, scan = luck.person.between, luck.scan
    out = SIDE - eye_x
    socket = own(0.05, 0.45) * _spot((out + own(0, 6)) / own(14, 22), (Y - eye_y - own(-2, 4)) / own(7, 13))
    bag = own(0, 0.2) * _spot(out / 14, (Y - eye_y + own(9, 15) - out**2 / 60) / 2.5)

    along = out / own(12, 16)
    up = Y - eye_y - own(-1, 2) * along
    opening = own(3, 5.5) * (1 + scan.normal(0.18) - 0.3 * smile) * scan.chance(0.93) * (1 - along**2).clamp(min=0)
    iris = _step(5.7 - torch.hypot(out - X.sign() * scan.normal(3), Y - eye_y - 1 - scan.normal(1.3)))
    ball = _step(opening - up.abs() - 0.5) * (own(-0.1, 0.35) - iris * own(0.6, 1.6))
    lashes = own(0.3, 0.9) * _spot(along**2, (up - opening) / 1.6)
    lid = own(0, 0.3) * _spot(along**2, (up - opening - own(3, 6)) / 1.5)
    return ball - lashes - lid - socket - bag


def _mouth(mouth_y: Tensor, smile: Tensor, luck: Luck) -> Tensor:
    own, scan = luck.person.between, luck.scan
    along = SIDE / (own(21, 29) + 7 * smile - scan.sometimes(0.1, 5))
    up = Y - mouth_y - (own(-3, 1) + 7 * smile) * along**2
    fullness = (1 - along**2).clamp(min=0).sqrt()
    gap = scan.sometimes(0.3, 9) * fullness
    lips = _step(own(4, 10) * fullness + gap / 2 - up - 1) * _step(up + own(6, 12) * fullness + 1.5 * gap - 1)
    parting = _spot(along**2, (up - gap / 2) / 1.5)
    teeth = scan.between(0.3, 1.6) * _step(up + scan.between(2, 12))
    inside = _step(gap - (up + gap / 2).abs() - 1) * (teeth - 1)
    fold = _spot((SIDE - own(19, 24) + (own(0.3, 0.5) + 0.2 * smile) * (Y + 2)) / 2.5, (Y + 20) / 20)
    return inside - own(0.05, 0.4) * lips - own(0.3, 0.8) * parting - (own(0, 0.15) + 0.3 * smile) * fold


def _lit(albedo: Tensor, depth: Tensor, known: Tensor, luck: Luck) -> Tensor:
    """Luma under a random lamp, with highlights and with shade in the hollows."""
    scan = luck.scan
    surface = smoothed(depth, known, 2)
    down, across = torch.gradient(surface, spacing=PIXEL_MM, dim=(2, 3))
    lamp_x, lamp_y = scan.normal(0.5), 0.4 + scan.normal(0.4)
    lengths = ((1 + across**2 + down**2) * (1 + lamp_x**2 + lamp_y**2)).sqrt()
    facing = ((1 - across * lamp_x + down * lamp_y) / lengths).clamp(min=0.01)
    hollows = (surface - smoothed(depth, known, 7)).clamp(-5, 3) * scan.between(0, 0.07)
    diffuse = (albedo + hollows).exp() * (scan.between(0.12, 0.8) + 0.7 * facing)
    return diffuse + facing**16 * scan.between(0, 0.7) ** 2


def _spot(across: Tensor, up: Tensor) -> Tensor:
    """A Gaussian, which stops short of the tiny numbers that slow a processor down."""
    return torch.exp(-(across**2).clamp(max=30)) * torch.exp(-(up**2).clamp(max=30))


def _step(values: Tensor) -> Tensor:
    """From 0 at -1 to 1 at 1."""
    return (values / 2 + 0.5).clamp(0, 1)
