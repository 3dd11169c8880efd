"""dlib's 2D face network as a channel: an example of bringing a pretrained model to facetorch."""

import math
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image
from pydantic import Field
from torch import Tensor

from experiments.peer.photos import photo_of
from facetorch.datasets import Auto, Dataset
from facetorch.errors import FacetorchError
from facetorch.face import Faces, Features
from facetorch.methods.channel import Channel, Fitted

DIMENSIONS = 128
LEAST_PIXELS = 200  # a smaller image is enlarged, since the detector needs faces of 80 pixels


class Dlib(Channel):
    """It sees the frontal texture of each normalised face. With `photos`, it sees the scanner's own colour image."""

    default_pose = "template"
    needs_texture = True
    store_features = True

    landmarks: Literal[5, 68] = 5  # which of dlib's two predictors aligns the face
    photos: Path | None = None  # the run's DATA
    dataset: Dataset = Field(default_factory=Auto)  # how to list it

    def load(self, device: torch.device) -> Callable[[np.ndarray], np.ndarray]:
        """A function from an RGB image to the embedding of its likeliest face. dlib chooses its own device."""
        models = find_spec("face_recognition_models")  # not imported, since that needs pkg_resources
        if models is None or models.origin is None or find_spec("dlib") is None:
            raise FacetorchError("the peer needs dlib: conda install -c conda-forge dlib face_recognition_models")
        import dlib

        folder = Path(models.origin).with_name("models")
        detector = dlib.get_frontal_face_detector()
        predictor = dlib.shape_predictor(str(folder / f"shape_predictor_{self.landmarks}_face_landmarks.dat"))
        network = dlib.face_recognition_model_v1(str(folder / "dlib_face_recognition_resnet_model_v1.dat"))

        def embed(image: np.ndarray) -> np.ndarray:
            picture = Image.fromarray(image)
            scale = math.ceil(LEAST_PIXELS / min(picture.size))
            image = np.array(picture.resize((scale * picture.width, scale * picture.height)))
            # There is a face, so a weak detection counts, and the whole image is a better guess than none.
            boxes, _, _ = detector.run(image, upsample_num_times=0, adjust_threshold=-1)
            box = boxes[0] if boxes else dlib.get_rect(image)
            return np.array(network.compute_face_descriptor(image, predictor(image, box)))

        return embed

    def describe(self, faces: Faces, fitted: Fitted) -> Features:
        embed, values = self.network(faces.device), torch.zeros(len(faces), 1, DIMENSIONS)
        for row in faces.textured.nonzero()[:, 0].tolist():
            if self.photos:
                image = photo_of(int(faces.digest[row]), self.photos, self.dataset)
            else:
                image = faces.colors[row].permute(1, 2, 0).cpu().numpy()
            values[row, 0] = torch.from_numpy(embed(image))
        return Features(values.to(faces.device), faces.textured[:, None])

    def compare(self, probes: Features, gallery: Features) -> Tensor:
        distances = torch.cdist(probes.values[:, 0].double(), gallery.values[:, 0].double())
        return distances.where(probes.mask & gallery.mask.T, torch.nan)
