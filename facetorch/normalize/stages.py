"""Normalisation from end to end: pad, locate, correct the pose, resample."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from facetorch.checks import check, checked
from facetorch.devices import batch_size, even_size, full_precision, in_batches, resolve_device, thread_pool
from facetorch.errors import FacetorchError
from facetorch.face import Faces, Status
from facetorch.normalize import otsu
from facetorch.normalize.cloud import Cloud, ScanBatch, prepare, within
from facetorch.normalize.pose import correct_pose
from facetorch.normalize.raster import Grid
from facetorch.normalize.resample import crop, resample
from facetorch.normalize.rigid import affine, inverse, rounded, transform
from facetorch.normalize.settings import Normalize
from facetorch.normalize.views import known_noses, locate
from facetorch.scan import Scan

MARGIN_MM = 15  # kept around the crop while the nose tip is still rough
MIN_MEASURED_MM2 = 1000
LEAST_SCANS = 4  # for a thread of their own; with fewer, Python's overhead outweighs the arithmetic
BYTES_PER_POINT, BYTES_PER_SCAN = 48, 2 << 20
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
        parts = [faces for some in spread(run, batches) for faces in some]
    return Faces.cat(parts)[np.argsort(order).tolist()]


def _batches(clouds: list[Cloud], device: torch.device, workers: int) -> Iterator[list[Cloud]]:
    """Even shares that fit the device. `clouds` come largest first, so that a huge one does not pad all the others."""
    start = 0
    while start < len(clouds):
        room = batch_size(device, BYTES_PER_POINT * len(clouds[start]) + BYTES_PER_SCAN)
        size = even_size(len(clouds), room, workers)
        yield clouds[start : start + size]
        start += size


def _normalize(clouds: Sequence[Cloud], settings: Normalize, device: torch.device) -> Faces:
    def tensor(values: object, dtype: torch.dtype = torch.float64) -> torch.Tensor:
        return torch.tensor(np.array(values), dtype=dtype, device=device)

    batch = ScanBatch.pad(clouds, device)
    fits, verdicts = zip(*locate(clouds, batch.points, settings), strict=True)
    view, rough = tensor([fit.view.matrix for fit in fits]), rounded(tensor([fit.pose for fit in fits]))
    residual, known = tensor([fit.residual_mm for fit in fits]), tensor(known_noses(clouds))[..., None]
    pinned = ~known[:, 0, 0].isnan()
    pose = rough @ view
    tip = torch.where(pinned[:, None], known[..., 0], inverse(pose)[:, :3, 3])
    reach_mm = otsu.SCENE_MM if settings.pose == "otsu" else settings.radius_mm + MARGIN_MM
    reach = tensor([reach_mm / fit.view.unit_mm for fit in fits], torch.float32)
    batch = ScanBatch(*within(batch.points, batch.colors, tip.float(), reach))

    if settings.pose == "otsu":
        grid, pose = otsu.GRID, affine(view[:, :3, :3], -transform(view, tip[..., None])[..., 0])
        image, mask, measured, nearest = otsu.otsu_crop(transform(pose, batch.points), batch.colors, pinned)
        pose[:, :3, 3] -= nearest
        residual = torch.maximum(residual, nearest.norm(dim=1))  # a nearest point off the nose is a bad fit
    else:
        grid = Grid(2 * settings.radius_mm + 1, 1.0)
        hotelling_mm = settings.radius_mm if settings.pose == "hotelling" else None
        pose = rounded(correct_pose(transform(pose, batch.points), transform(pose, known)[..., 0], hotelling_mm)) @ pose
        image, measured = resample(transform(pose, batch.points), batch.colors, grid, settings.mirror)
        pose[:, 2, 3] -= image[:, 0, grid.size // 2, grid.size // 2]
        image, mask, measured = crop(image, measured, grid, settings.mirror)

    centre = tensor([cloud.centre for cloud in clouds])
    nose = torch.where(pinned[:, None], known[..., 0], torch.linalg.inv_ex(pose).inverse[:, :3, 3]) + centre
    pose[:, :3, 3] = transform(pose, -centre[..., None])[..., 0]
    status = tensor([Status.UNREAD if c is UNREAD else v for c, v in zip(clouds, verdicts, strict=True)], torch.int64)
    bare = measured.sum((1, 2)) * grid.pixel_mm**2 < MIN_MEASURED_MM2
    status = status.masked_fill(bare & (status == Status.OK), Status.NO_FACE)
    ok = status == Status.OK
    image = image.where(ok[:, None, None, None], 0)
    return Faces(
        depth=image[:, 0].contiguous(),
        mask=mask & ok[:, None, None],
        measured=measured & ok[:, None, None],
        colors=image[:, 1:].round().clamp(0, 255).to(torch.uint8),
        textured=tensor([cloud.colors is not None for cloud in clouds], torch.bool) & ok,
        pixel_mm=tensor([grid.pixel_mm] * len(clouds), torch.float32),
        pose=pose.float(),
        nose=nose.float().where(ok[:, None], torch.nan),
        residual_mm=residual.float().where(status != Status.UNREAD, torch.nan),
        view=tensor([fit.view.axes for fit in fits], torch.int64),
        status=status,
        digest=tensor([cloud.digest for cloud in clouds], torch.int64),
    )
