"""The outcome of the search for faces, as the tensors that the later steps work on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from facetorch.face import Batch
from facetorch.normalize.cloud import Cloud
from facetorch.normalize.rigid import centred
from facetorch.normalize.search import search
from facetorch.normalize.settings import Normalize


@dataclass(frozen=True, eq=False)
class FoundFaces(Batch):
    """One face for each cloud: the best guess, even where the status is not OK."""

    status: Tensor  # [B] int64, a `Status`
    count: Tensor  # [B] int64: the faces in the scene
    logit: Tensor  # [B]: that it is a face
    size: Tensor  # [B]: 1 for an average adult
    stretch: Tensor  # [B]: its most stretched direction over its least
    nose: Tensor  # [B, 3], in the cloud
    nose_given: Tensor  # [B] bool: the user gave it, so it must not move
    pose: Tensor  # [B, 4, 4]: from the cloud to the head's axes in mm, with `nose` at the origin
    skin: Tensor  # [B, 32, 32] float32: the probability of bare skin
    skin_view: Tensor  # [B, 4, 4]: from the cloud to the view that `skin` lies over

    # How the file is read, as in `View`.
    axes: Tensor  # [B] int64
    unit_mm: Tensor  # [B]
    view: Tensor  # [B, 4, 4]

    # As in `Cloud`.
    centre: Tensor  # [B, 3]
    has_colors: Tensor  # [B] bool
    color_left_out: Tensor  # [B] bool
    digest: Tensor  # [B] int64


def find_faces(clouds: Sequence[Cloud], points: Tensor, settings: Normalize) -> FoundFaces:
    """`points` [B, 3, N] is the padded batch of `clouds`."""

    def tensor(values: list, dtype: torch.dtype = torch.float64) -> Tensor:
        return torch.tensor(np.array(values), dtype=dtype, device=points.device)

    verdicts = search(clouds, points, settings)
    faces = [verdict.face for verdict in verdicts]
    nose = tensor([face.nose if cloud.nose is None else cloud.nose for cloud, face in zip(clouds, faces, strict=True)])
    return FoundFaces(
        status=tensor([verdict.status for verdict in verdicts], torch.int64),
        count=tensor([verdict.count for verdict in verdicts], torch.int64),
        logit=tensor([face.logit for face in faces]),
        size=tensor([face.size for face in faces]),
        stretch=tensor([face.stretch for face in faces]),
        nose=nose,
        nose_given=tensor([cloud.nose is not None for cloud in clouds], torch.bool),
        pose=centred(tensor([face.pose for face in faces]), nose),
        skin=tensor([face.skin for face in faces], torch.float32),
        skin_view=tensor([face.skin_view for face in faces]),
        axes=tensor([face.view.axes for face in faces], torch.int64),
        unit_mm=tensor([face.view.unit_mm for face in faces]),
        view=tensor([face.view.matrix for face in faces]),
        centre=tensor([cloud.centre for cloud in clouds]),
        has_colors=tensor([cloud.colors is not None for cloud in clouds], torch.bool),
        color_left_out=tensor([cloud.color_left_out for cloud in clouds], torch.bool),
        digest=tensor([cloud.digest for cloud in clouds], torch.int64),
    )
