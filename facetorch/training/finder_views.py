"""Labelled depth views of simulated scenes, as the finder will meet them."""

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch.nn.functional import avg_pool2d

from facetorch.networks.finder import HEAD_CENTRE_MM, HEAD_DEPTH_MM, HEAD_PIXEL_MM, HEAD_PIXELS, SCENE_PIXEL_MM
from facetorch.normalize.depth_views import depth_views
from facetorch.simulation.meshes import Array, rotation, scaling, transformed, translation
from facetorch.simulation.scenes import Capture
from facetorch.training.task import Batch

HEAD_VIEWS, SCENE_VIEWS, DECOYS = 14, 5, 6  # of each scene
SCENE_PIXELS = 48
MOST_PEOPLE = 2
FACE, NO_FACE, UNSURE = 1.0, 0.0, -1.0  # labels; nothing is learnt from the last
QUARTER_TURNS = Rotation.create_group("O").as_matrix()  # the 24 ways in which a file's axes can lie
CENTRE = np.array([*HEAD_CENTRE_MM, 1])
MIRROR = {False: np.eye(4), True: scaling((-1, 1, 1))}  # a mirrored head is another head, with its own left


def labelled_views(scene: Capture, random: Generator) -> tuple[Batch, Batch, Batch]:
    """Views for the locator, views for the detector, and decoys: views for the locator that hold no face."""
    scene = _distorted(_cut(scene, random), random)
    shown = _shown(scene)
    return _head_views(scene, shown, random), _scene_views(scene, shown, random), _decoys(scene, shown, random)


def _cut(scene: Capture, random: Generator) -> Capture:
    """Sometimes only part of the scene, as after cropping, or when the nose was too near for the sensor."""
    kind = random.random()
    if not scene.poses or kind > 0.35:
        return scene
    points = transformed(np.linalg.inv(scene.poses[0]), scene.points)
    if kind < 0.12:
        kept = np.square(points).sum(1) < random.uniform(75, 150) ** 2
    elif kind < 0.19:
        kept = points[:, 1] > random.uniform(-40, 14)
    elif kind < 0.26:
        angle = random.uniform(0, 2 * np.pi)
        kept = points[:, 0] * np.cos(angle) + points[:, 1] * np.sin(angle) < random.uniform(0, 70)
    elif kind < 0.29:
        kept = points[:, 2] < -random.uniform(4, 28)
    elif kind < 0.32:
        kept = points[:, 1] < -random.uniform(70, 110)
    else:
        kept = np.square(points - (0, 10, -20)).sum(1) > random.uniform(95, 125) ** 2
    return Capture(scene.points[kept], None, scene.skin[kept], scene.poses)


def _distorted(scene: Capture, random: Generator) -> Capture:
    """At another size: a child's, or what wrong units or a wrong focal length make of it."""
    kind = random.random()
    factors = np.full(3, random.lognormal(-0.01, 0.03))
    if kind < 0.1:
        factors[:] = random.uniform(0.72, 0.95)
    elif kind < 0.18:
        factors[:] = np.exp(random.uniform(-0.55, 0.6))
    elif kind < 0.23:
        factors[:2] *= np.exp(random.uniform(-0.45, 0.55))
    elif kind < 0.27:
        factors[random.integers(3)] *= np.exp(random.uniform(-0.55, 0.6))
    elif kind < 0.31:
        factors[:] = random.choice([random.uniform(0.15, 0.42), np.exp(random.uniform(0.9, 2.3))])
    change = scaling(factors)
    return Capture(transformed(change, scene.points), None, scene.skin, [change @ pose for pose in scene.poses])


def _head_views(scene: Capture, shown: list[int], random: Generator) -> Batch:
    views = np.stack([_head_view(scene, random) for _ in range(HEAD_VIEWS)])
    bare = np.where(scene.skin[:, None], scene.points, np.float32(np.nan))
    depth = _rendered(scene.points, views, HEAD_PIXELS, HEAD_PIXEL_MM, HEAD_DEPTH_MM)
    skin = _rendered(bare, views, HEAD_PIXELS, HEAD_PIXEL_MM, HEAD_DEPTH_MM) > depth - 2
    shares = avg_pool2d(torch.stack([skin, depth.isfinite()], 1).float(), 2)

    labels, to_head = zip(*(_head_label(scene, shown, view) for view in views), strict=True)
    return {
        "depth": depth,
        "label": torch.tensor(labels),
        "to_head": torch.from_numpy(np.stack(to_head)).float(),
        "skin": shares[:, 0] / shares[:, 1],  # NaN where nothing is seen
    }


def _head_label(scene: Capture, shown: list[int], view: Array) -> tuple[float, Array]:
    """Whether a face is in the middle of `view`, and the pose from the view to that head's axes."""
    for pose, squares in zip(scene.poses, shown, strict=True):
        centre = view @ pose @ CENTRE
        off_centre_mm = np.hypot(centre[0], centre[1]) + max(abs(centre[2]) - 90, 0)
        label = _label(view @ pose, squares)
        if off_centre_mm < 80 and label != NO_FACE:
            to_head = MIRROR[bool(np.linalg.det(view) < 0)] @ np.linalg.inv(view @ pose)
            return label if off_centre_mm < 55 else UNSURE, to_head
    return NO_FACE, np.eye(4)


def _decoys(scene: Capture, shown: list[int], random: Generator) -> Batch:
    """Looks from all sides at any part of the scene; four times as many if it has no face."""
    has_face = any(_label(pose, squares) != NO_FACE for pose, squares in zip(scene.poses, shown, strict=True))
    views = [_stray_view(scene, random) for _ in range(DECOYS if has_face else 4 * DECOYS)]
    faceless = np.reshape([view for view in views if _head_label(scene, shown, view)[0] == NO_FACE], (-1, 4, 4))
    return {"decoys": _rendered(scene.points, faceless, HEAD_PIXELS, HEAD_PIXEL_MM, HEAD_DEPTH_MM)}


def _stray_view(scene: Capture, random: Generator) -> Array:
    turn = _viewpoint(random, 0.35) @ rotation(*random.normal(0, (35, 22, 18)) * random.integers(2))
    return translation((0, 0, random.normal(45, 12))) @ turn @ translation(-_some_point(scene, random))


def _head_view(scene: Capture, random: Generator) -> Array:
    """The pose of a first look from the camera's side, of a second look from the front, or of a look elsewhere."""
    kind, mirror = random.random(), MIRROR[random.random() < 0.5]
    if scene.poses and kind < 0.94:
        pose = scene.poses[random.integers(len(scene.poses))]
        centre = (pose @ CENTRE)[:3]
        if kind < 0.4:
            left, _, right = np.linalg.svd(pose[:3, :3])
            turn, error = np.eye(4), random.choice([0.4, 1, 2], p=[0.45, 0.4, 0.15])
            turn[:3, :3] = (left @ right).T
            turn = rotation(*random.normal(0, 6 * error, 3)) @ turn
            return mirror @ translation(random.normal(0, 6 * error, 3)) @ turn @ translation(-centre)
        shift = random.normal((0, 0, -5), (14, 14, 22))
        return mirror @ translation(shift) @ _viewpoint(random, 0.16) @ translation(-centre)
    return mirror @ _stray_view(scene, random)


def _scene_views(scene: Capture, shown: list[int], random: Generator) -> Batch:
    views = []
    for _ in range(SCENE_VIEWS):
        on_head = scene.poses and random.random() < 0.8
        middle = (scene.poses[0] @ CENTRE)[:3] if on_head else _some_point(scene, random)
        turn = MIRROR[random.random() < 0.5] @ _viewpoint(random, 0.25)
        views.append(translation(random.uniform(-100, 100, 3)) @ turn @ translation(-middle))
    centres, labels = torch.zeros(SCENE_VIEWS, MOST_PEOPLE, 2), torch.full((SCENE_VIEWS, MOST_PEOPLE), NO_FACE)
    for who, (pose, squares) in enumerate(zip(scene.poses, shown, strict=True)):
        for index, view in enumerate(views):
            centres[index, who] = torch.from_numpy((view @ pose @ CENTRE)[:2])
            labels[index, who] = _label(view @ pose, squares)
    depth = _rendered(scene.points, np.stack(views), SCENE_PIXELS, SCENE_PIXEL_MM, (-np.inf, np.inf))
    return {"scene_depth": depth, "centres": centres, "centre_labels": labels}


def _viewpoint(random: Generator, wrong_axes: float) -> Array:
    """Nearly the camera's, or with the share `wrong_axes`, from any side and any way up."""
    turn = rotation(*random.normal(0, (3, 3, 8)))
    if random.random() < wrong_axes:
        turn[:3, :3] = turn[:3, :3] @ QUARTER_TURNS[random.integers(len(QUARTER_TURNS))]
    return turn


def _some_point(scene: Capture, random: Generator) -> Array:
    """The nearer of two, so that it is seldom on a wall."""
    if not len(scene.points):
        return np.zeros(3)
    points = scene.points[random.integers(len(scene.points), size=2)]
    return points[points[:, 2].argmax()]


def _shown(scene: Capture) -> list[int]:
    """For each person, in how many 10 mm squares of their face some bare skin was measured. A whole face has 150."""
    counts = []
    for pose in scene.poses:
        x, y, z = transformed(np.linalg.inv(pose), scene.points[scene.skin][::3]).T
        on_face = ((x / 66) ** 2 + ((y - 10) / 75) ** 2 < 1) & (z > -100) & (z < 20)
        counts.append(len(np.unique(np.floor(x[on_face] / 10) + 100 * np.floor(y[on_face] / 10))))
    return counts


def _label(pose: Array, shown: int) -> float:
    """A face counts if enough of it shows, at about life size, upright and not from behind."""
    lengths = np.linalg.norm(pose[:3, :3], axis=0)
    _, upright, facing = pose.diagonal()[:3] / lengths
    if shown < 12 or upright < 0.15 or facing < -0.55 or lengths.max() < 0.48 or lengths.min() > 2.2:
        return NO_FACE
    return FACE if shown >= 32 and upright > 0.4 and facing > -0.3 else UNSURE


def _rendered(points: Array, views: Array, pixels: int, pixel_mm: float, depth_mm: tuple[float, float]) -> torch.Tensor:
    cloud, rows = torch.from_numpy(points.T.copy())[None], torch.zeros(len(views), dtype=torch.int64)
    return depth_views(rows, torch.from_numpy(views), cloud, (pixels, pixels), pixel_mm, depth_mm)
