"""`facetorch normalize`: cleaned, aligned faces as PLY meshes and PNG images, with a manifest."""

import re
from collections.abc import Iterator, Sequence
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from facetorch.checks import checked
from facetorch.datasets import Dataset, Record
from facetorch.datasets.inputs import Data, records_of
from facetorch.errors import FacetorchError
from facetorch.evaluation.run import SCAN_COLUMNS, check_not_all_failed
from facetorch.face import Faces
from facetorch.interop.surfaces import mesh, normals
from facetorch.normalize import Normalize
from facetorch.pipeline import Cache, Execution, Runtime, face_batches
from facetorch.storage.files import absolute
from facetorch.storage.outputs import Outputs
from facetorch.storage.spreadsheet import write_csv

Format = Literal["ply", "png"]

MANIFEST, SCANS = "manifest.csv", "scans.csv"
NAMES = re.compile(r"\d{5,}(\.ply|_(depth|color|normals|mask)\.png)|manifest\.csv|scans\.csv")  # of all that is written
DEPTH_STEP_MM, NOSE_VALUE = 0.01, 40_000  # of a depth image, in which nearer is higher and 0 is no face


@checked
def export_faces(
    data: Data,
    out: str | PathLike[str],
    *,
    formats: Sequence[Format] = ("ply", "png"),
    normalize: Normalize | None = None,
    dataset: Dataset | None = None,
    device: str | torch.device = "auto",
    cache: Cache | None = None,
    progress: bool = False,
) -> list[dict[str, Any]]:
    """Write each face of `data` into the folder `out`, for its owner only. The arguments are those of `evaluate`.

    A face's files are named by its number in the data. Returns the rows of scans.csv, where `file` is empty for a scan
    that failed. The files of an earlier export are replaced, once all the new ones are ready.
    """
    records, path = records_of(data, dataset)
    if not records or not formats:
        raise FacetorchError("nothing to export: give one or more scans, and one or more formats")
    runtime = Execution(device=str(device), cache=cache or Cache()).start(progress=progress)
    return write_faces(records, path, absolute(out), formats, normalize or Normalize(pose="template"), runtime)


def write_faces(
    records: Sequence[Record],
    data: Path | None,
    out: Path,
    formats: Sequence[Format],
    normalize: Normalize,
    runtime: Runtime,
) -> list[dict[str, Any]]:
    """`export_faces`, once the `records` at `data` are listed."""
    _check_apart(out, data, records)
    outputs = Outputs(out, "faces", private=True)
    earlier = [file.name for file in out.glob("*") if NAMES.fullmatch(file.name)]
    outputs.check(earlier)

    out.mkdir(0o700, parents=True, exist_ok=True)
    rows: list[dict[str, Any]] = [{}] * len(records)
    with outputs.writing(outdated=earlier, last=MANIFEST) as new:
        for batch in face_batches(records, normalize, runtime):
            for place, index in enumerate(batch.indices):
                face, number = batch.faces[place : place + 1], f"{index + 1:05}"
                files = {number + ending: content for ending, content in _files(face, formats)} if face.ok else {}
                for name, content in files.items():
                    (new / name).write_bytes(content)
                rows[index] = batch.rows[place] | {"subject": records[index].subject, "file": next(iter(files), "")}
        check_not_all_failed(rows)
        write_csv(new / SCANS, rows, SCAN_COLUMNS)
        listed = [_labels(record, row["file"]) for record, row in zip(records, rows, strict=True) if row["file"]]
        write_csv(new / MANIFEST, listed)
        for file in new.iterdir():  # until now their folder kept others out
            file.chmod(0o600)
    return rows


def _check_apart(out: Path, data: Path | None, records: Sequence[Record]) -> None:
    """Among the scans, the new files would be taken for more of them, and the manifest would hide the old ones."""
    if out.exists() and not out.is_dir():
        raise FacetorchError(f"{out}: is a file; --out takes a folder")
    is_in_data = data is not None and out.resolve().is_relative_to(data.resolve())
    folders = {Path(record.path).parent for record in records if Path(record.path).is_absolute()}
    if is_in_data or any(folder.resolve() == out.resolve() for folder in folders):
        raise FacetorchError(f"{out}: is among the scans that are read; choose an --out that is apart from them")


def _labels(record: Record, file: str) -> dict[str, str]:
    """A row of the manifest."""
    labels = {"path": file, "subject": record.subject, "role": record.role, "expression": record.expression}
    return {**labels, **record.columns, "source": record.path}


def _files(face: Faces, formats: Sequence[Format]) -> Iterator[tuple[str, bytes]]:
    """The end of each file's name, with its content. The first file is the one to read the face from."""
    if "ply" in formats:
        from trimesh.exchange.ply import export_ply

        yield ".ply", export_ply(mesh(face))
    if "png" in formats:
        mask = face.mask[0].numpy()
        depth = (face.depth[0] / DEPTH_STEP_MM + NOSE_VALUE).round().clamp(1, 65534).numpy().astype(np.uint16)
        yield "_depth.png", _png(depth * mask, pixel_mm=float(face.pixel_mm), depth_step_mm=DEPTH_STEP_MM)
        yield "_mask.png", _png((128 * face.mask[0] + 127 * face.measured[0]).byte().numpy())
        directions = ((normals(face)[0] + 1) * 127.5).round().byte()
        yield "_normals.png", _png(directions.permute(1, 2, 0).numpy() * mask[..., None])
        if face.textured:
            yield "_color.png", _png(face.colors[0].permute(1, 2, 0).numpy() * mask[..., None])


def _png(pixels: np.ndarray, **stated: float) -> bytes:
    """What is `stated` goes into the file's text fields."""
    content, info = BytesIO(), PngInfo()
    for name, value in stated.items():
        info.add_text(name, str(value))
    Image.fromarray(pixels).save(content, "PNG", pnginfo=info, compress_level=1)
    return content.getvalue()
