"""Normalisation from end to end: find the face, correct its pose, resample it, and judge it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from facetorch.checks import check, checked
from facetorch.devices import batch_size, even_size, full_precision, in_batches, resolve_device, thread_pool
from facetorch.errors import FacetorchError
from facetorch.face import Faces, Status
from facetorch.normalize import otsu, quality
from facetorch.normalize.cloud import Cloud, ScanBatch, close_up, prepare, within
from facetorch.normalize.cover import Cover, complete
from facetorch.normalize.pose import correct_pose
from facetorch.normalize.raster import Grid
from facetorch.normalize.resample import crop, resample
from facetorch.normalize.rigid import affine, angles_deg, centred, inverse, transform
from facetorch.normalize.search import search
from facetorch.normalize.settings import Normalize
from facetorch.scan import Scan

MARGIN_MM = 15  # kept around the crop while the nose tip is still rough
FIT_MM = 80  # the mean face is fitted this far from the nose tip, however small the crop
MIN_MEASURED_MM2 = 1000
LEAST_SCANS = 4  # for a thread of their own; with fewer, Python's overhead outweighs the arithmetic
BYTES_PER_POINT = 48
BYTES_PER_SCAN = {"cpu": 1_500_000, "cuda": 2_000_000}  # a CPU's kernels hold the working images of only one scan
UNREAD = Cloud(torch.empty(3, 0, device="cpu"), None, np.zeros(3), np.zeros(3), None, 0)


@checked
@full_precision()
def normalize(
    scans: Iterable[Scan | Cloud | None], settings: Normalize | None = None, device: torch.device | str = "cpu"
) -> Faces:
    """Frontal range images of any number of scans, on `device`. `None` stands for a scan that could not be read."""
    settings, device = settings or Normalize(), resolve_device(device)
    scans = list(scans)
    check("normalize: scans", scans, Sequence[Scan | Cloud | None])
    if not scans:
        raise FacetorchError("there are no scans to normalise")
    cores = torch.get_num_threads()
    with thread_pool(cores) as pool:
        clouds = list(pool.map(lambda scan: (prepare(scan) if isinstance(scan, Scan) else scan) or UNREAD, scans))
    # A CPU's batches are small, and their operations too short to spread over its cores; so several run at once.
    workers = min(cores, math.ceil(len(clouds) / LEAST_SCANS)) if device.type == "cpu" else 1
    order = sorted(range(len(clouds)), key=lambda i: -len(clouds[i]))
    batches = _batches([clouds[i] for i in order], device, workers)

    def run(batch: list[Cloud]) -> list[Faces]:
        return list(in_batches(lambda rows: _normalize(batch[rows], settings, device), len(batch), len(batch)))

    with thread_pool(cores) as pool:
        spread = pool.map if device.type == "cpu" and cores > 1 else map
        return _gathered(chain.from_iterable(spread(run, batches)), torch.tensor(order, device=device))


def _gathered(parts: Iterator[Faces], rows: Tensor) -> Faces:
    """The faces of all `parts`, the i-th in row `rows[i]`. Each part is copied as it comes, and its memory reused."""
    first = next(parts)
    faces, start = first.map(lambda value: value.new_empty(len(rows), *value.shape[1:])), 0
    for part in chain([first], parts):
        for name, value in part.tensors().items():
            getattr(faces, name)[rows[start : start + len(part)]] = value
        start += len(part)
    return faces


def _batches(clouds: list[Cloud], device: torch.device, workers: int) -> Iterator[list[Cloud]]:
    """Even shares that fit the device. `clouds` come largest first, so that a huge one does not pad all the others."""
    start = 0
    while start < len(clouds):
        room = batch_size(device, BYTES_PER_POINT * len(clouds[start]) + BYTES_PER_SCAN[device.type])
        size = even_size(len(clouds), room, workers)
        yield clouds[start : start + size]
        start += size


def _normalize(clouds: list[Cloud], settings: Normalize, device: torch.device) -> Faces:
    def tensor(values: object, dtype: torch.dtype = torch.float64) -> Tensor:
        return torch.tensor(np.array(values), dtype=dtype, device=device)

    # Find each scan's face, with its units and axes, and keep the points round it.
    batch = ScanBatch.pad(clouds, device)
    verdicts = search(clouds, batch.points, settings)
    found = [verdict.face for verdict in verdicts]
    closer = [close_up(cloud, face.nose, face.view.unit_mm) for cloud, face in zip(clouds, found, strict=True)]
    if closer != clouds:
        batch = ScanBatch.pad(closer, device)
    given = tensor([np.subtract(cloud.nose or [np.nan] * 3, cloud.centre) for cloud in clouds])
    pinned = given[:, 0].isfinite()
    tip = given.where(pinned[:, None], tensor([face.nose for face in found]))
    reach_mm = otsu.SCENE_MM if settings.pose == "otsu" else max(settings.radius_mm, FIT_MM) + MARGIN_MM
    reach = tensor([reach_mm / face.view.unit_mm for face in found], torch.float32)
    points, colors = within(batch.points, batch.colors, tip.float(), reach)

    # Leave out what covers the face, and fit the mean face to the rest.
    cover = Cover.of(tensor([face.skin for face in found], torch.float32), tensor([face.skin_view for face in found]))
    bare = cover.removed_from(points)
    size = tensor([face.size for face in found])
    rough = centred(tensor([face.pose for face in found]), tip)
    fitted = correct_pose(transform(rough, bare), size, pinned, settings)
    view, pose = tensor([face.view.matrix for face in found]), fitted.pose @ rough

    # Resample it on a grid.
    residual_mm = fitted.residual_mm
    if settings.pose == "otsu":
        grid, pose = otsu.GRID, centred(view, inverse(pose)[:, :3, 3].where(~pinned[:, None], tip))
        image, mask, measured, nearest = otsu.otsu_crop(transform(pose, points), colors, pinned)
        pose[:, :3, 3] -= nearest
        residual_mm = torch.maximum(residual_mm, nearest.norm(dim=1))  # a nearest point off the nose is a bad fit
    else:
        grid = Grid(2 * settings.radius_mm + 1, 1.0)
        image, measured = resample(transform(pose, bare), colors, grid, settings.mirror)
        image, mask, measured = crop(image, measured, grid, settings.mirror)
        complete(image[:, 0], mask, grid)
        tip_height = image[:, 0, grid.size // 2, grid.size // 2].clone()
        image[:, 0] -= tip_height[:, None, None]
        pose[:, 2, 3] -= tip_height

    # Judge it.
    status = tensor([verdict.status for verdict in verdicts], torch.int64)
    status[tensor([cloud is UNREAD for cloud in clouds], torch.bool)] = Status.UNREAD
    status[(status == Status.OK) & (measured.sum((1, 2)) * grid.pixel_mm**2 < MIN_MEASURED_MM2)] = Status.NO_FACE
    status[(status == Status.OK) & (fitted.residual_mm > settings.max_residual_mm) & ~pinned] = Status.MISFIT
    status[(status == Status.OK) & ~quality.within(fitted.relief, quality.HEAD_RELIEFS) & ~pinned] = Status.WRONG_SIZE
    ok = status == Status.OK
    logit, stretch = tensor([face.logit for face in found]), tensor([face.stretch for face in found])
    colored = ok & tensor([cloud.colors is not None for cloud in clouds], torch.bool)
    color_flaws = quality.color_flaws(image, measured, grid) * colored
    flaws = quality.shape_flaws(logit, size, stretch, residual_mm, fitted) * ok | color_flaws
    textured = colored & (color_flaws == 0)
    image[~ok, 0] = 0
    image[~textured, 1:] = 0
    covered = cover.image(pose, grid) & ~measured
    for pixels in (mask, measured, covered):
        pixels[~ok] = False

    centre = tensor([cloud.centre for cloud in clouds])
    nose = torch.linalg.inv_ex(pose).inverse[:, :3, 3].where(~pinned[:, None], given) + centre
    has_size = ok | (status == Status.WRONG_SIZE)
    return Faces(
        depth=image[:, 0].contiguous(),
        mask=mask,
        measured=measured,
        covered=covered,
        colors=image[:, 1:].round_().clamp_(0, 255).to(torch.uint8),
        textured=textured,
        pixel_mm=tensor([grid.pixel_mm] * len(clouds), torch.float32),
        pose=affine(pose[:, :3, :3], transform(pose, -centre[..., None])[..., 0]).float(),
        nose=nose.float().where(ok[:, None], torch.nan),
        residual_mm=residual_mm.float().where(ok | (status == Status.MISFIT), torch.nan),
        angles_deg=angles_deg(view @ inverse(fitted.frontal @ rough)).float().where(ok[:, None], torch.nan),
        size=size.float().where(has_size, torch.nan),
        confidence=logit.sigmoid().float(),
        count=tensor([verdict.faces for verdict in verdicts], torch.int64) * ok,
        flaws=flaws,
        view=tensor([face.view.axes for face in found], torch.int64),
        status=status,
        digest=tensor([cloud.digest for cloud in clouds], torch.int64),
    )
