"""Training the learned method's networks further on a user's own people, mixed with simulated ones."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import AfterValidator, Field, PrivateAttr
from torch import Tensor

from facetorch.assets import DESCRIPTOR_WEIGHTS
from facetorch.datasets import Auto
from facetorch.datasets.dataset import Dataset
from facetorch.errors import FacetorchError
from facetorch.networks.descriptor import Descriptors
from facetorch.networks.face_maps import face_maps
from facetorch.networks.trained_on import TrainedOn
from facetorch.networks.weights import load_weights
from facetorch.normalize import Normalize
from facetorch.pipeline.faces import face_batches
from facetorch.pipeline.runtime import Runtime
from facetorch.storage.files import absolute
from facetorch.storage.keys import key
from facetorch.training.descriptor import SCANS, DescriptorTask
from facetorch.training.task import History

LEAST_PEOPLE = 8  # with two or more scans
LEAST_HELD_OUT = 3


class OwnScan(NamedTuple):
    order: tuple[bool, int]  # a gallery scan comes first, and then the data's order
    digest: int
    maps: Tensor  # [2, 2, 96, 80] float16: `face_maps` of depth and of luma


class FineTuning(DescriptorTask):
    data: Annotated[Path, AfterValidator(absolute)]
    dataset: Dataset = Field(default_factory=Auto)
    normalize: Normalize = Normalize(pose="template")  # of `data`
    weights: Annotated[Path, AfterValidator(absolute)] | None = None  # to start from; None for the shipped ones
    held_out: float = Field(default=0.25, gt=0, le=0.5)  # the share of the people that is only tested on

    steps: int = Field(default=200, ge=1)
    learning_rate: float = Field(default=0.001, gt=0)
    checkpoint_steps: int = Field(default=50, ge=1)

    measures_first: ClassVar[bool] = True

    _own: list[Tensor] = PrivateAttr()  # for each person that is trained on, their `OwnScan.maps`
    _trained_on: TrainedOn = PrivateAttr()

    def prepare(self, runtime: Runtime) -> None:
        self.network()  # bad weights are refused before the long work
        earlier = TrainedOn.read(self.weights or DESCRIPTOR_WEIGHTS)
        scans = self._read(runtime)
        subjects = [subject for subject, own in scans.items() for _ in own]
        known = earlier.people_among(subjects, [scan.digest for own in scans.values() for scan in own])
        namesakes = earlier.names_among(scans)  # they may be the same people, so they are held out last
        new = sorted(scans.keys() - known, key=lambda subject: (subject in namesakes, key(self.seed, subject)))
        if len(new) < LEAST_HELD_OUT:
            raise FacetorchError(
                f"{self.data}: {self.weights} was trained on all but {len(new)} of these people, "
                f"and {LEAST_HELD_OUT} must be held out"
            )
        tested = new[: max(round(self.held_out * len(scans)), LEAST_HELD_OUT)]
        trained = sorted(scans.keys() - set(tested))

        self._own = [torch.stack([scan.maps for scan in scans[subject]]) for subject in trained]
        self._trained_on = earlier.adding(trained, [scan.digest for subject in trained for scan in scans[subject]])
        maps = torch.stack([scan.maps for subject in tested for scan in scans[subject]])
        people = torch.tensor([number for number, subject in enumerate(tested) for _ in scans[subject]])
        self._validation = {"shape": maps[:, 0], "texture": maps[:, 1], "people": people}
        self._simulate(runtime)

    def _read(self, runtime: Runtime) -> dict[str, list[OwnScan]]:
        """The people who have two or more different scans with a face."""
        records = self.dataset.records(self.data)
        found = []
        for batch in face_batches(records, self.normalize, runtime):
            faces, pixel_mm = batch.faces, float(batch.faces.pixel_mm[0])
            depth = face_maps(faces.depth, faces.measured, pixel_mm)
            luma = face_maps(faces.grey, faces.measured & faces.textured[:, None, None], pixel_mm)
            maps = torch.stack([depth, luma], 1).half()
            for row in faces.ok.nonzero()[:, 0].tolist():
                order = batch.records[row].role != "gallery", batch.indices[row]
                found.append(OwnScan(order, int(faces.digest[row]), maps[row]))
        scans, digests = defaultdict(list), set()
        for scan in sorted(found, key=lambda scan: scan.order):
            if scan.digest not in digests:  # a copy teaches nothing, and would flatter the test
                scans[records[scan.order[1]].subject].append(scan)
                digests.add(scan.digest)
        usable = {subject: own for subject, own in scans.items() if len(own) > 1}
        if len(usable) < LEAST_PEOPLE:
            raise FacetorchError(
                f"{self.data}: fine-tuning needs {LEAST_PEOPLE} people with two or more different scans each, and this "
                f"has {len(usable)}; a face was found in {len(found)} of its {len(records)} scans"
            )
        return usable

    def network(self) -> Descriptors:
        return load_weights(Descriptors, self.weights or DESCRIPTOR_WEIGHTS)

    def _people(self, random: np.random.Generator, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Simulated people, and then up to as many of the user's."""
        chosen = random.choice(len(self._own), min(count // 2, len(self._own)), replace=False)
        own = torch.stack([self._own[who][np.resize(random.permutation(len(self._own[who])), SCANS)] for who in chosen])
        depth, luma, people = super()._people(random, count - len(chosen))
        numbers = torch.from_numpy(len(self._bank) + chosen)
        return torch.cat([depth, own[:, :, 0]]), torch.cat([luma, own[:, :, 1]]), torch.cat([people, numbers])

    def notes(self) -> dict[str, str]:
        return self._trained_on.notes()

    def summary(self, history: History) -> str:
        people = self._validation["people"]
        held_out = len(people.unique())
        lines = [
            f"Trained on {len(self._own)} people. Tested on {held_out} others, "
            f"with one scan of each as the gallery and {len(people) - held_out} probes:",
            f"{'':16}{'Before':>8}{'After':>8}",
        ]
        for name, after in history[-1].items():
            if name != "step":
                label = name.replace("_rank1", " rank-1").replace("_eer", " EER")
                lines.append(f"{label:16}{history[0][name]:8.1%}{after:8.1%}")
        return "\n".join(lines)
