"""Training the learned method's two networks on simulated people."""

import math

import numpy as np
import torch
from pydantic import Field, PrivateAttr
from torch import Tensor, nn
from torch.nn.functional import softplus

from facetorch.metrics.rates import measure
from facetorch.metrics.scores import Scores
from facetorch.metrics.settings import Reporting
from facetorch.networks.descriptor import Descriptor, Descriptors
from facetorch.networks.face_maps import smoothed
from facetorch.pipeline.runtime import Runtime
from facetorch.simulation.ict import Clone
from facetorch.training.bank import TAKES, Bank, Sitters
from facetorch.training.draws import Luck
from facetorch.training.painter import painted
from facetorch.training.task import Batch, Task
from facetorch.training.variations import varied_depth, varied_luma, visible

SCANS = 3  # of each person in a batch
TEMPERATURE, MARGIN = 0.06, 0.1  # in cosines
CENTRING = 5.0  # the weight of keeping the cosines between strangers near 0 on average
LEAST_PIXELS = 300  # a map with fewer is not learnt from
LEAST_PEOPLE, MOST_PEOPLE, VALIDATION_PEOPLE = 32, 4000, 128
BUILT_IN_BATCHES = 0.15  # the share of the batches whose first half are all built-in heads


class DescriptorTask(Task):
    steps: int = Field(default=2000, ge=1)
    learning_rate: float = Field(default=0.004, gt=0)
    checkpoint_steps: int = Field(default=250, ge=1)
    heads: Clone | None = None  # a clone of ICT-FaceKit; without one, all heads come from the built-in generator
    people: int | None = Field(default=None, ge=LEAST_PEOPLE, le=100_000)  # simulated; None: 2 a step, up to 4,000
    batch_people: int = Field(default=32, ge=4, le=1024, multiple_of=2)  # in each process, with 3 scans each

    _bank: Bank = PrivateAttr()
    _validation: Batch = PrivateAttr()  # `shape` and `texture` maps [N, 2, 96, 80], and their `people` [N]

    def prepare(self, runtime: Runtime) -> None:
        self._simulate(runtime)
        count = min(len(self._bank), VALIDATION_PEOPLE)
        depth = Sitters(heads=self.heads, seed=2 * self.seed + 1).bank(count, runtime, self.workers).depth.float()
        luck = Luck(0, count, TAKES)
        luma = varied_luma(painted(depth[:, :1], luck), depth[:, :, 1], luck)
        people = torch.arange(count).repeat_interleave(TAKES)
        self._validation = {"shape": depth.flatten(0, 1), "texture": luma.flatten(0, 1), "people": people}

    def _simulate(self, runtime: Runtime) -> None:
        people = self.people or min(max(2 * self.steps, LEAST_PEOPLE), MOST_PEOPLE)
        self._bank = Sitters(heads=self.heads, seed=2 * self.seed).bank(people, runtime, self.workers)

    def network(self) -> Descriptors:
        descriptors = Descriptors()
        depth, seen = self._bank.depth[:500].flatten(0, 1).float().unbind(1)
        total, weight = (each + each.flip(1) for each in ((depth * seen).sum(0), seen.sum(0)))
        descriptors.shape.mean_depth = smoothed(total / weight.clamp(min=1e-3), weight, 1.5)
        return descriptors

    @property
    def round_steps(self) -> int:
        return 1

    def batches(self, seed: int) -> list[Batch]:
        random = np.random.default_rng(seed)
        depth, luma, people = self._people(random, self.batch_people)
        luck = Luck(int(random.integers(2**62)), len(people), SCANS)
        depth[:, :, 1] *= visible(depth, luck)
        is_mirrored = luck.person.chance(0.5)[..., None]
        depth, luma = (torch.where(is_mirrored, maps.flip(-1), maps) for maps in (depth, luma))
        shape, texture = varied_depth(depth, luck).flatten(0, 1), varied_luma(luma, depth[:, :, 1], luck).flatten(0, 1)
        return [{"shape": shape, "texture": texture, "people": people.repeat_interleave(SCANS)}]

    def _people(self, random: np.random.Generator, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Maps [count, 3, 2, 96, 80] of depth and of luma, and a number [count] for each person."""
        rows = random.choice(len(self._bank), count, replace=count > len(self._bank))
        built_in = np.flatnonzero(self._bank.built_in)
        if random.random() < BUILT_IN_BATCHES and len(built_in) >= count // 2:
            rows[: count // 2] = random.choice(built_in, count // 2, replace=False)
        takes = random.permuted(np.tile(np.arange(TAKES), (count, 1)), axis=1)[:, :SCANS]
        depth, plain = self._bank.depth[rows[:, None], takes].float(), self._bank.depth[rows, :1].float()
        luma = painted(plain, Luck(int(random.integers(2**62)), count, SCANS))
        return depth, luma, torch.from_numpy(rows)

    def losses(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        losses = {}
        for name, descriptor in network.named_children():
            assert isinstance(descriptor, Descriptor)
            directions, quality = descriptor.embed(batch[name])
            usable = batch[name][:, 1].sum((1, 2)) > LEAST_PIXELS
            with torch.autocast(directions.device.type, enabled=False):
                losses[name] = pair_loss(directions, quality, batch["people"], usable)
        return losses

    def measure(self, network: nn.Module) -> dict[str, float]:
        """Each channel's rank-1 and equal error rate, with each person's first scan as the gallery."""
        people, device = self._validation["people"], next(network.parameters()).device
        is_first = torch.cat([torch.tensor([True]), people[1:] != people[:-1]])
        distances = {}
        for name, descriptor in network.named_children():
            assert isinstance(descriptor, Descriptor)
            parts = self._validation[name].split(64)
            vectors = torch.cat([descriptor.embed(maps.to(device).float())[0].cpu() for maps in parts])
            vectors = vectors.where(vectors.any(1, keepdim=True), torch.nan)
            if vectors.isfinite().any():
                distances[name] = 1 - vectors[~is_first] @ vectors[is_first].T
        return _rates(distances, people[~is_first], people[is_first])


def pair_loss(directions: Tensor, quality: Tensor, people: Tensor, usable: Tensor) -> Tensor:
    """Scans of one person should have a higher cosine than strangers, and the product of their qualities predict it.

    They compete with each scan's own strangers, as in identification, and with all the batch's, as in verification.
    """
    cosines = directions @ directions.T
    same, both = people[:, None] == people, usable[:, None] & usable
    genuine, strangers = (same & both).fill_diagonal_(False), ~same & both
    rivals = (cosines / TEMPERATURE).masked_fill(~strangers, -1e4).logsumexp(1, keepdim=True)
    all_rivals = rivals.logsumexp(0) - math.log(len(people))
    lead = (cosines - MARGIN) / TEMPERATURE
    ranking = (softplus(rivals - lead) + softplus(all_rivals - lead)) / 2
    prediction = (quality[:, None] * quality - cosines.detach()) ** 2
    half, between = len(people) // 2, cosines * strangers  # the first half may share a defect
    centring = between[:half, :half].mean() ** 2 + between[half:, half:].mean() ** 2
    return ((ranking + prediction) * genuine).sum() / genuine.sum().clamp(min=1) + CENTRING * centring


def _rates(distances: dict[str, Tensor], probes: Tensor, gallery: Tensor) -> dict[str, float]:
    mask = torch.ones(len(probes), len(gallery), dtype=torch.bool)
    subjects = [str(person) for person in probes.tolist()], [str(person) for person in gallery.tolist()]
    scores = Scores(distances, mask, *subjects, [""] * len(probes), [""] * len(gallery))
    rates: dict[str, float] = {}
    for channel, groups in measure(scores, Reporting(rounds=0)).scores.items():
        estimates = groups["all"].estimates
        rates |= {f"{channel}_{name}": each.value for name in ("rank1", "eer") if (each := estimates[name])}
    return rates
