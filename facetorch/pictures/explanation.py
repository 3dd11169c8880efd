"""`explain`: what lies behind the distance between two scans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from facetorch.checks import check, checked
from facetorch.datasets import Record
from facetorch.errors import FacetorchError
from facetorch.face import Faces, Features
from facetorch.features.patches import to_square
from facetorch.io import read_scan
from facetorch.matching import matched_pairs
from facetorch.methods.channel import Channel, Fitted, Training
from facetorch.methods.learned import LearnedChannel
from facetorch.methods.method import Method
from facetorch.methods.mian import MIAN, PatchChannel, SiftChannel
from facetorch.methods.recognizer import Recognizer
from facetorch.normalize import Normalize, scan_reports
from facetorch.normalize import normalize as normalized
from facetorch.report.findings import Row, scan_note, with_warnings
from facetorch.scan import Scan
from facetorch.storage.files import absolute, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Matches:
    """The one-to-one matches that a distance averages, closest first."""

    xy_mm: Tensor  # [2, M, 2]: where they lie on each face
    distances: Tensor  # [M]
    wanted: int  # the paper's m; each match short of it costs the channel's penalty
    patches: Tensor | None = None  # [2, M, S, S] heights in mm, NaN outside the sphere
    radius_mm: float = 0.0


@dataclass(frozen=True, eq=False)
class PointMap:
    """Distances between features at the same places on both faces."""

    xy_mm: Tensor  # [K, 2]
    distances: Tensor  # [K]


@dataclass(frozen=True, eq=False)
class CellMap:
    """What each cell of two learned embeddings adds to their cosine, which is 1 minus their distance."""

    xy_mm: Tensor  # [K, 2]: the cells' middles, at x > 0. Each cell also describes its mirror image
    scores: Tensor  # [K]; 0 where a cell was not `seen`
    seen: Tensor  # [K] bool: in both faces


Part = Matches | PointMap | CellMap


@dataclass(frozen=True, eq=False)
class Explanation:
    """One comparison, on the CPU."""

    faces: Faces  # the probe and the gallery scan
    names: tuple[str, str]
    distances: Mapping[str, float]  # by channel
    parts: Mapping[str, Part]  # by channel, for those whose distance can be taken apart
    title: str = ""
    notes: tuple[str, ...] = ()
    scans: tuple[Row, ...] = ()  # the two rows of scans.csv

    def figure(self, *others: "Explanation") -> "Figure":
        """A picture like Mian's figures 3 to 6. `others` go below this one, on the same scales."""
        from facetorch.pictures.explanation_figure import draw  # loads matplotlib

        check("figure: others", others, Sequence[Explanation])
        return draw([self, *others])

    def save(self, path: str | PathLike[str], *others: "Explanation") -> None:
        """Write `figure` as PNG, PDF or SVG, readable by its owner only."""
        from facetorch.report.style import encode

        check("save: path", path, str | PathLike)
        path = absolute(path)
        content = encode(self.figure(*others), path.suffix.lower().lstrip("."))
        with replacing(path, private=True) as file:
            file.write(content)


@checked
def explain(
    probe: Scan | Record | str | PathLike[str],
    gallery: Scan | Record | str | PathLike[str],
    method: Method | Channel = MIAN,
    *,
    normalize: Normalize | None = None,
    device: str | torch.device = "auto",
) -> Explanation:
    """Compare two scans. A channel that learns has only these to learn from; `explain_errors` uses a run's fit."""
    recognizer = Recognizer(method, device)
    (first, a), (second, b) = _read(probe, "probe"), _read(gallery, "gallery scan")
    faces = normalized([a, b], normalize or recognizer.method.default_normalize, device)
    reports = list(map(with_warnings, scan_reports(faces), (a.warnings, b.warnings)))
    require_faces((first, second), reports)
    notes = []
    for name, channel in recognizer.channels.items():
        if channel.learns and _applies(channel, faces):
            recognizer.fitted[name] = _fit(recognizer, name, faces)
            notes = ["The method had only these scans to learn from, so its distances differ from a run's."]
    return take_apart(recognizer, faces, (first, second), reports, notes=notes)


def _fit(recognizer: Recognizer, name: str, faces: Faces) -> Fitted:
    """As for a gallery of one. About their own mean any two faces are opposites, so both are only a last resort."""
    try:
        return recognizer.fit_channel(name, Training(faces[1:], faces[:0], faces.digest[:0]))
    except FacetorchError:
        return recognizer.fit_channel(name, Training(faces, faces[:0], faces.digest[:0]))


def _read(scan: Scan | Record | str | PathLike[str], role: str) -> tuple[str, Scan]:
    if isinstance(scan, Scan):
        return role, scan
    return (scan.path, scan.read()) if isinstance(scan, Record) else (str(scan), read_scan(absolute(scan)))


def require_faces(names: Sequence[str], reports: Sequence[Row]) -> None:
    for name, report in zip(names, reports, strict=True):
        if report["status"] == "failed":
            reason = report["reason"].removeprefix(f"{name}: ")
            raise FacetorchError(f"{name}: {reason}; `facetorch inspect` shows the scan")


def _applies(channel: Channel, faces: Faces) -> bool:
    return not channel.needs_texture or bool(faces.textured.all())


@torch.no_grad()
def take_apart(
    recognizer: Recognizer,
    faces: Faces,
    names: tuple[str, str],
    reports: Sequence[Row],
    title: str = "",
    notes: Sequence[str] = (),
) -> Explanation:
    """Compare two normalised faces as a run does."""
    faces, notes = faces.to(recognizer.device), list(notes)
    for name, report in zip(names, reports, strict=True):
        if note := scan_note(report):
            notes.append(f"{name}: {note}.")
    distances, parts = {}, {}
    for name, channel in recognizer.channels.items():
        if not _applies(channel, faces):
            if faces.textured.any():
                notes.append(f"There is no {name} distance, because a scan has no texture.")
            continue
        features = recognizer.describe_channel(name, faces)
        distances[name] = float(recognizer.compare_channel(name, features[:1], features[1:]))
        part = _parts(channel, faces, features)
        if part is not None:
            parts[name] = part
        else:
            notes.append(f"{type(channel).__name__} does not say which parts of the faces make up its {name} distance.")
    if not distances:
        raise FacetorchError(f"{names[int(faces.textured[0])]}: has no texture, which this method needs")
    return Explanation(faces.to("cpu"), names, distances, parts, title, tuple(notes), tuple(reports))


def _parts(channel: Channel, faces: Faces, features: Features) -> Part | None:
    if isinstance(channel, LearnedChannel):
        scores = channel.cell_scores(features[:1], features[1:])
        return CellMap(channel.locate(faces).xy_mm[0].cpu(), scores.cpu(), features.mask.all(0).cpu())
    if hasattr(channel, "point_distances") and hasattr(channel, "locate"):
        distances = channel.point_distances(features[:1], features[1:]).flatten().float()
        used = distances.isfinite()
        return PointMap(channel.locate(faces).xy_mm[0, used].cpu(), distances[used].cpu())
    if not isinstance(channel, PatchChannel | SiftChannel):
        return None
    home = PatchChannel if isinstance(channel, PatchChannel) else SiftChannel
    if (type(channel).describe, type(channel).compare) != (home.describe, home.compare):
        return None  # a subclass that scores in its own way
    wanted = channel.best if isinstance(channel, PatchChannel) else channel.sift.best
    slots = [mask.nonzero()[:, 0] for mask in features.mask]
    rows, columns, distances = matched_pairs(features.values[0, slots[0]], features.values[1, slots[1]], wanted)

    def matched(values: Tensor) -> Tensor:
        return torch.stack([values[0, slots[0][rows]], values[1, slots[1][columns]]]).cpu()

    xy_mm = matched(channel.locate(faces).xy_mm)
    if isinstance(channel, SiftChannel):
        return Matches(xy_mm, distances.cpu(), wanted)
    patches = to_square(matched(features.values), channel.patches, torch.nan)
    return Matches(xy_mm, distances.cpu(), wanted, patches, channel.patches.radius_mm)
