"""Training the face finder on simulated scenes."""

from functools import cached_property

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from facetorch.networks.finder import (
    HEAD_CENTRE_MM,
    SCENE_PIXEL_MM,
    STRIDE,
    Detections,
    Finder,
    Locations,
    Locator,
    pixel_places,
)
from facetorch.normalize.procrustes import place
from facetorch.normalize.rigid import transform, turn_cosine
from facetorch.simulation.simulator import Simulator
from facetorch.training.finder_views import FACE, NO_FACE, UNSURE, labelled_views
from facetorch.training.task import Batch, Task

HEAD_RADIUS_MM = 125  # round a head's centre: the cells whose places are learnt
PEAK_MM = 20  # the standard deviation of the detector's peak at a head's centre
DECOYS_FOR_ONE = 6  # that is learnt from
VALIDATION_SCENES = 200


class FinderTask(Task, Simulator):
    steps: int = Field(default=12_000, ge=1)
    scenes: int = Field(default=4, ge=1)  # a step, in each process; each gives about 25 views

    def network(self) -> Finder:
        return Finder()

    @property
    def round_steps(self) -> int:
        return 32  # the views of their scenes are shuffled together

    def batches(self, seed: int) -> list[Batch]:
        random = np.random.default_rng([0, seed])
        batches: list[Batch] = [{} for _ in range(self.round_steps)]
        for views in self._views(random, self.scenes * self.round_steps):
            order = torch.from_numpy(random.permutation(len(next(iter(views.values())))))
            for batch, rows in zip(batches, order.tensor_split(self.round_steps), strict=True):
                batch.update({name: tensor[rows] for name, tensor in views.items()})
        return batches

    def _views(self, random: np.random.Generator, scenes: int) -> list[Batch]:
        """The three kinds of `labelled_views`."""
        made = [labelled_views(scene, random) for scene in self.captures(random.integers(2**62, size=scenes))]
        return [
            {name: torch.cat([part[name] for part in parts]) for name in parts[0]} for parts in zip(*made, strict=True)
        ]

    def losses(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        assert isinstance(network, Finder)
        batch = _with_hardest_decoys(network.locator, batch)
        found, detected = network.locator(batch["depth"]), network.detector(batch["scene_depth"])
        with torch.autocast(found.places.device.type, enabled=False):
            return _locator_losses(found, batch) | _detector_losses(detected, batch)

    @cached_property
    def _validation(self) -> Batch:
        heads, scenes, decoys = self._views(np.random.default_rng([1, 0]), VALIDATION_SCENES)
        return heads | scenes | decoys

    def measure(self, network: nn.Module) -> dict[str, float]:
        """For single looks of the locator: median errors, and the shares of wrong answers to "is it a face?"."""
        assert isinstance(network, Finder)
        batch = {name: tensor.to(network.locator.position.device) for name, tensor in self._validation.items()}
        found, faces = network.locator(batch["depth"]), batch["label"] == FACE
        error = (place(found).pose @ batch["to_head"].double().inverse())[faces]
        turn = error[:, :3, :3] / error[:, :3, :3].norm(dim=1, keepdim=True)
        cosine = turn_cosine(turn)
        return {
            "turn_error_deg": float(cosine.clamp(-1, 1).acos().rad2deg().median()),
            "nose_error_mm": float(error[:, :3, 3].norm(dim=1).median()),
            "faces_missed": float((found.face_logit[faces] < 0).float().mean()),
            "false_faces": float((found.face_logit[batch["label"] == NO_FACE] > 0).float().mean()),
            "loss": float(sum(self.losses(network, batch).values())),
        }


def _with_hardest_decoys(locator: Locator, batch: Batch) -> Batch:
    """The finder meets hundreds of views without a face for each that fools it, so those are the ones to learn from."""
    was_training = locator.training
    with torch.no_grad():
        logits = locator.eval()(batch["decoys"]).face_logit
    locator.train(was_training)
    torch.clear_autocast_cache()  # the weights that it holds in half precision were made without gradients
    count = len(logits) // DECOYS_FOR_ONE
    hardest = {
        "depth": batch["decoys"][logits.topk(count).indices],
        "label": batch["label"].new_full([count], NO_FACE),
        "to_head": batch["to_head"].new_zeros(count, 4, 4),
        "skin": batch["skin"].new_zeros(count, *batch["skin"].shape[1:]),
    }
    return batch | {name: torch.cat([batch[name], more]) for name, more in hardest.items()}


def _locator_losses(found: Locations, batch: Batch) -> dict[str, Tensor]:
    label = batch["label"]
    places = transform(batch["to_head"], found.points)
    cells = found.seen & (label == FACE)[:, None]
    on_head = (places - places.new_tensor(HEAD_CENTRE_MM)[:, None]).norm(dim=1) < HEAD_RADIUS_MM
    # Laplace's likelihood teaches the spread along with the place.
    laplace = (found.places - places).abs().mean(1) / found.spread_mm + found.spread_mm.log()
    skin = batch["skin"]
    return {
        "places": 2 * _mean(laplace, cells & on_head),
        "head": _mean(_cross_entropy(found.head_logits, on_head), cells),
        "skin": _mean(
            _cross_entropy(found.skin_logits, skin.nan_to_num()), ~skin.isnan() & (label == FACE)[:, None, None]
        ),
        "face": 2 * _mean(_cross_entropy(found.face_logit, label == FACE), label != UNSURE),
    }


def _detector_losses(detected: Detections, batch: Batch) -> dict[str, Tensor]:
    x = pixel_places(detected.logits.shape[-1], STRIDE * SCENE_PIXEL_MM, detected.logits.device)
    cells = torch.stack(torch.meshgrid(x, -x, indexing="xy"))  # [2, H, W]
    offsets = batch["centres"][..., None, None] - cells  # [B, people, 2, H, W]
    distance, label = offsets.norm(dim=2), batch["centre_labels"][..., None, None]
    peak = (torch.exp(-((distance / PEAK_MM) ** 2) / 2) * (label == FACE)).amax(1)
    sure = ~((distance < 4 * PEAK_MM) & (label == UNSURE)).any(1)
    errors = (detected.offsets_mm[:, None] - offsets).abs().mean(2)
    return {
        "peak": 30 * _mean(_cross_entropy(detected.logits, peak), sure),
        "offset": _mean(errors, (distance < 2.5 * PEAK_MM) & (label == FACE)) / PEAK_MM,
    }


def _cross_entropy(logits: Tensor, truth: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, truth.float(), reduction="none")


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    return (values * counted).sum() / counted.sum().clamp(min=1)
