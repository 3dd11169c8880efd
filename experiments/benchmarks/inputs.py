"""Synthetic inputs for the benchmarks: normalised faces, and scans in FRGC's grid and files."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from isal import igzip
from PIL import Image

from facetorch.datasets import Auto, Record
from facetorch.face import Faces
from facetorch.normalize import Normalize, normalize
from facetorch.scan import Scan
from facetorch.storage.spreadsheet import write_csv

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


def repeated(faces: Faces, count: int) -> Faces:
    """`count` faces from fewer, because making one is slower than using it. Each copy gets its own random points."""
    order = torch.arange(count, device=faces.device)
    copies = faces[order % len(faces)]
    return replace(copies, digest=copies.digest ^ order)


@cache
def probes_and_gallery(people: int, settings: Normalize, device: torch.device) -> tuple[Faces, Faces]:
    """Two scans of each person, normalised."""
    faces = normalize(
        [record.read() for record in Auto(people=people, scans_per_person=2).records(None)], settings, device
    )
    return faces[1::2], faces[::2]


@contextmanager
def cores() -> Iterator[ProcessPoolExecutor]:
    """A process of one thread for each of torch's threads."""
    with patch.dict(os.environ, ONE_THREAD), ProcessPoolExecutor(torch.get_num_threads(), get_context("spawn")) as pool:
        yield pool


def on_grid(scan: Scan, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """A synthetic scan back on its camera's 4:3 grid: points [H, W, 3] with NaN for none, and uint8 colours."""
    points, shape = scan.points.numpy().astype(float), (columns * 3 // 4, columns, 3)
    rays = points[:, :2] / points[:, 2:] * (-1, 1)
    column, row = (
        np.rint(rays / np.median(np.diff(rays[:, 0])) + (shape[1] / 2 - 0.5, shape[0] / 2 - 0.5)).astype(int).T
    )
    grid, colors = np.full(shape, np.nan), np.zeros(shape, np.uint8)
    grid[row, column], colors[row, column] = points, 255 * np.asarray(scan.colors)
    return grid, colors


def write_frgc(folder: Path, records: Sequence[Record]) -> Path:
    """Synthetic records as `.abs.gz` and `.ppm` files, with a manifest. The result is `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    with cores() as pool:
        write_csv(folder / "manifest.csv", pool.map(partial(_write, folder), records, chunksize=4))
    return folder


def _write(folder: Path, record: Record) -> dict[str, str]:
    """Several times faster than the tests' writer, which would take minutes for a whole experiment."""
    name = Path(record.path).name
    grid, colors = on_grid(record.read(), record.reader.resolution)  # type: ignore[attr-defined]
    valid = np.isfinite(grid[..., 0])
    flags = np.stack([valid + ord("0"), np.full(valid.shape, ord(" "))], -1).astype(np.uint8).tobytes() + b"\n"
    line = flags.replace(b"1", b"%f").replace(b"0", b"-999999.000000")
    header = b"%d rows\n%d columns\npixels (flag X Y Z):\n" % valid.shape
    text = header + flags + b"".join(line % tuple(axis) for axis in grid[valid].T.tolist())
    (folder / f"{name}.abs.gz").write_bytes(igzip.compress(text))
    Image.fromarray(colors).save(folder / f"{name}.ppm")
    labels = {"subject": record.subject, "role": record.role, "expression": record.expression}
    return {"path": f"{name}.abs.gz", "texture": f"{name}.ppm"} | labels
