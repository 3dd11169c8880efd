"""Normalisation from end to end: find the face, correct its pose, resample it, and judge it."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from facetorch.checks import check, checked
from facetorch.devices import full_precision, resolve_device, thread_pool, usable_cores
from facetorch.errors import FacetorchError
from facetorch.face import Faces, Flaw, Status
from facetorch.normalize import otsu, quality
from facetorch.normalize.batches import map_batches
from facetorch.normalize.cloud import Cloud, ScanBatch, close_up, prepare, within
from facetorch.normalize.cover import Cover
from facetorch.normalize.found import FoundFaces, find_faces
from facetorch.normalize.images import RangeImages, frontal_images, otsu_images
from facetorch.normalize.pose import Fitted, correct_pose
from facetorch.normalize.rigid import affine, angles_deg, inverse, transform
from facetorch.normalize.settings import Normalize
from facetorch.scan import Scan

MARGIN_MM = 15  # kept around the crop while the nose tip is still rough
FIT_MM = 80  # the mean face is fitted this far from the nose tip, however small the crop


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
    with thread_pool(usable_cores()) as pool:
        clouds = list(pool.map(_as_cloud, scans))
    return map_batches(lambda batch: _normalize(batch, settings, device), clouds, device)


def _normalize(clouds: list[Cloud], settings: Normalize, device: torch.device) -> Faces:
    # 1. Find each scan's face, with its units and axes, and keep the points round it.
    batch = ScanBatch.pad(clouds, device)
    found = find_faces(clouds, batch.points, settings)
    points, colors = _round_the_nose(clouds, batch, found, settings)

    # 2. Leave out what covers the face, and fit the mean face to the rest.
    cover = Cover.of(found.skin, found.skin_view)
    bare = cover.removed_from(points)
    fitted = correct_pose(transform(found.pose, bare), found.size, found.nose_given, settings)

    # 3. Resample it on a grid.
    if settings.pose == "otsu":
        images = otsu_images(points, colors, found, fitted)
    else:
        images = frontal_images(bare, colors, cover, found, fitted, settings)

    # 4. Judge it.
    status = quality.status_of(found, fitted, images, settings)
    flaws = quality.flaws_of(found, fitted, images)
    return _faces(found, fitted, images, status, flaws)


def _as_cloud(scan: Scan | Cloud | None) -> Cloud:
    if scan is None:
        return Cloud.empty()
    return prepare(scan) if isinstance(scan, Scan) else scan


def _round_the_nose(
    clouds: list[Cloud], batch: ScanBatch, found: FoundFaces, settings: Normalize
) -> tuple[Tensor, Tensor]:
    """The points and colours that the later steps can need. A head in a room is first sampled more finely."""
    closer = list(map(close_up, clouds, found.nose.cpu().numpy(), found.unit_mm.tolist()))
    if closer != clouds:
        batch = ScanBatch.pad(closer, batch.device)
    reach_mm = otsu.SCENE_MM if settings.pose == "otsu" else max(settings.radius_mm, FIT_MM) + MARGIN_MM
    return within(batch.points, batch.colors, found.nose.float(), (reach_mm / found.unit_mm).float())


def _faces(found: FoundFaces, fitted: Fitted, images: RangeImages, status: Tensor, flaws: Tensor) -> Faces:
    """The results in the files' own coordinates, and blank where a scan failed or its colour is left out."""
    ok = status == Status.OK
    textured = ok & found.has_colors & (flaws & Flaw.COLOR == 0)
    images.values[~ok, 0] = 0
    images.values[~textured, 1:] = 0
    for pixels in (images.mask, images.measured, images.covered):
        pixels[~ok] = False

    fitted_nose = torch.linalg.inv_ex(images.pose).inverse[:, :3, 3]
    nose = torch.where(found.nose_given[:, None], found.nose, fitted_nose) + found.centre
    shift = transform(images.pose, -found.centre[..., None])[..., 0]
    head_turn = found.view @ inverse(fitted.frontal @ found.pose)
    return Faces(
        depth=images.values[:, 0].contiguous(),
        mask=images.mask,
        measured=images.measured,
        covered=images.covered,
        colors=images.values[:, 1:].round_().clamp_(0, 255).to(torch.uint8),
        textured=textured,
        pixel_mm=torch.full_like(ok, images.grid.pixel_mm, dtype=torch.float32),
        pose=affine(images.pose[:, :3, :3], shift).float(),
        nose=nose.float().where(ok[:, None], torch.nan),
        residual_mm=fitted.residual_mm.float().where(ok | (status == Status.MISFIT), torch.nan),
        angles_deg=angles_deg(head_turn).float().where(ok[:, None], torch.nan),
        size=found.size.float().where(ok | (status == Status.WRONG_SIZE), torch.nan),
        confidence=found.logit.sigmoid().float(),
        count=found.count * ok,
        flaws=flaws * ok,
        view=found.axes,
        status=status,
        digest=found.digest,
    )
