"""Simulated people, scanned and normalised once, and kept in the cache. That costs far more than learning from them."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from facetorch.face import Batch
from facetorch.networks.face_maps import face_maps
from facetorch.normalize import Normalize, normalize
from facetorch.pipeline.runtime import Runtime
from facetorch.scan import Scan
from facetorch.settings import Settings
from facetorch.simulation.heads import BuiltInHeads
from facetorch.simulation.ict import Clone, load_ict
from facetorch.simulation.portraits import portrait
from facetorch.simulation.simulator import head_model
from facetorch.storage.cache import Tensors
from facetorch.storage.keys import key, settings_key

TAKES = 4  # scans of each person
PART_PEOPLE = 16  # in an entry of the cache


@dataclass(frozen=True, eq=False)
class Bank(Batch):
    depth: Tensor  # [people, 4, 2, 96, 80] float16: `face_maps`; the first of a person's is a plain laser scan
    built_in: Tensor  # [people] bool: from the built-in generator, whose heads are more alike than ICT-FaceKit's


class Sitters(Settings):
    """An endless row of simulated people."""

    heads: Clone | None
    seed: int
    normalize: Normalize = Normalize(pose="template", units="mm", up="y", front="z")

    stage_version: ClassVar[int] = 1

    def bank(self, people: int, runtime: Runtime, workers: int = 0) -> Bank:
        """The first `people`, simulated by so many processes."""
        if self.heads is not None:
            load_ict(self.heads)  # a wrong path is reported here, and not by a worker
        numbers = range(-(-people // PART_PEOPLE))
        parts = []
        with runtime.bar("simulate", len(numbers) * PART_PEOPLE, "person") as bar:
            for part in DataLoader(_Parts(self, runtime), batch_size=None, sampler=numbers, num_workers=workers):
                parts.append(Bank(**part).map(torch.clone))  # a worker's tensors each hold a file open
                bar.update(PART_PEOPLE)
        return Bank.cat(parts)[:people]

    def part(self, number: int) -> Tensors:
        people = range(number * PART_PEOPLE, (number + 1) * PART_PEOPLE)
        models = [head_model(self.heads, np.random.default_rng([self.seed, who])) for who in people]
        scans = [
            Scan(torch.from_numpy(portrait(model, self.seed, who, take)))
            for who, model in zip(people, models, strict=True)
            for take in range(TAKES)
        ]
        faces = normalize(scans, self.normalize)
        depth = face_maps(faces.depth, faces.measured, float(faces.pixel_mm[0])).unflatten(0, (-1, TAKES))
        return Bank(depth.half(), torch.tensor([isinstance(model, BuiltInHeads) for model in models])).tensors()


class _Parts(Dataset):
    def __init__(self, sitters: Sitters, runtime: Runtime) -> None:
        self.sitters, self.runtime = sitters, Runtime(torch.device("cpu"), runtime.cache)

    def __getitem__(self, number: int) -> Tensors:
        return self.runtime.fetch("sitters", key(settings_key(self.sitters), number), lambda: self.sitters.part(number))
