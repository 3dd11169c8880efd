"""`inspect`: every normalised face on contact sheets, worst fits first, and the raw scans behind the worst."""

import math
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import IO, Any, TypeVar

import torch

from facetorch.datasets import Auto, Dataset, Record
from facetorch.datasets.inputs import Data, records_of
from facetorch.errors import FacetorchError
from facetorch.evaluation.run import SCAN_COLUMNS
from facetorch.face import Status
from facetorch.normalize import Normalize, prepare
from facetorch.normalize.views import ROTATIONS, SURE_MM, guesses
from facetorch.pictures import sheets
from facetorch.pictures.album import INDEX, Album
from facetorch.pictures.drawing import AMBER, INK, RED, png
from facetorch.pictures.raw_views import chart, click_map, raw_views
from facetorch.pictures.sheets import PER_SHEET, TILE_BYTES, Entry
from facetorch.pipeline import Cache, Execution, Runtime, face_batches
from facetorch.storage.files import absolute
from facetorch.storage.spreadsheet import csv_line, write_csv

T = TypeVar("T")

SCANS = "scans.csv"
RAW_LEAST, RAW_MOST = 12, 96  # scans that are shown raw, unless told
ZOOM_MM = 250  # around a given nose, so that a rough one in a whole room can be refined
FAILURES = {Status.NO_FACE: "no face found", Status.AMBIGUOUS: "units or axes unclear", Status.UNREAD: "cannot be read"}


@dataclass(frozen=True)
class Inspection:
    index: Path  # the page that shows everything
    scans: list[dict[str, Any]]  # the rows of scans.csv, in the data's order
    sheets: list[Path]
    failed: int
    doubtful: int


def inspect(
    data: Data,
    out: str | PathLike[str],
    *,
    normalize: Normalize | None = None,
    dataset: Dataset | None = None,
    raw: int | None = None,
    device: str = "auto",
    cache: Cache | None = None,
    progress: bool = False,
) -> Inspection:
    """Write scans.csv, the sheets and index.html into `out`. The arguments are those of `evaluate`.

    The worst `raw` scans are also shown as their files hold them; by default, the failed and doubtful ones.
    """
    dataset, normalize = dataset or Auto(), normalize or Normalize()
    records, path = records_of(data, dataset)
    if not records:
        raise FacetorchError("there are no scans to inspect")
    if raw is not None and raw < 0:
        raise FacetorchError(f"--raw {raw}: give a number of scans, 0 or more")
    album = open_album(out, [path, dataset.labels])
    work = Execution(device=str(device), cache=cache or Cache()).start(progress=progress)

    # The order is known only at the end, so the tiles wait in a file that has no name, and not in memory.
    album.folder.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=album.folder) as spool:
        scans = sorted(_normalized(records, normalize, work, spool), key=lambda scan: scan.order)
        entries = _entries(scans)
        failed, doubtful = sum(scan.failed for scan in scans), sum(scan.doubtful for scan in scans)
        album.clear()
        raw = min(max(failed + doubtful, RAW_LEAST), RAW_MOST) if raw is None else raw
        charts = _write_charts(album, scans, entries, raw, normalize, work, spool)
        pages = _write_sheets(album, scans, entries, work, spool)

    rows = {
        scan.index: scan.row | {"subject": scan.record.subject, "number": at + 1, "sheet": at // PER_SHEET + 1}
        for at, scan in enumerate(scans)
    }
    table = [rows[index] for index in range(len(records))]
    write_csv(album.folder / SCANS, table, SCAN_COLUMNS)
    album.watch(SCANS)
    album.write_index(
        data=_common_folder(records) if path is None else str(path),
        total=len(scans),
        failed=failed,
        doubtful=doubtful,
        sure_mm=SURE_MM,
        unread=[scan.row["reason"] for scan in scans if scan.status == Status.UNREAD],
        charts=charts,
        sheets=pages,
        cell=sheets.CELL,
        columns=sheets.COLUMNS,
    )
    return Inspection(album.folder / INDEX, table, [album.folder / name for name in pages], failed, doubtful)


def open_album(out: str | PathLike[str], inputs: Sequence[Path | str | None]) -> Album:
    """An edited scans.csv makes a good manifest, so it may be among the `inputs`, which must not be replaced."""
    album = Album(absolute(out), "inspect", r"scans\.csv|(sheet|raw)_\d+\.png")
    album.check()
    table = album.folder / SCANS
    if any(name and absolute(name).resolve() == table.resolve() for name in inputs):
        raise FacetorchError(f"{table} is an input, and would be replaced; rename it, or choose another --out")
    return album


@dataclass(frozen=True)
class _Scan:
    index: int
    record: Record
    row: dict[str, Any]
    status: Status
    residual_mm: float
    view: int

    @property
    def failed(self) -> bool:
        return self.status != Status.OK

    @property
    def doubtful(self) -> bool:
        return not self.failed and not self.residual_mm <= SURE_MM

    @property
    def order(self) -> tuple[bool, float, int]:
        """Failed scans, then the others, each from the worst fit. Unread scans have none, and come between."""
        return not self.failed, 0 if math.isnan(self.residual_mm) else -self.residual_mm, self.index


def _normalized(records: Sequence[Record], settings: Normalize, work: Runtime, spool: IO[bytes]) -> Iterator[_Scan]:
    for batch in face_batches(records, settings, work):
        faces = batch.faces
        fits = zip(faces.status.tolist(), faces.residual_mm.tolist(), faces.view.tolist(), strict=True)
        for index, row, tile, fit in zip(batch.indices, batch.rows, sheets.tiles(faces), fits, strict=True):
            spool.seek(index * TILE_BYTES)
            spool.write(tile)
            yield _Scan(index, records[index], row, Status(fit[0]), *fit[1:])


def _common_folder(records: Sequence[Record]) -> str:
    return os.path.commonprefix([record.path for record in records]).rpartition(os.sep)[0]  # noqa: RUF071


def _entries(scans: Sequence[_Scan]) -> list[Entry]:
    folder, entries = _common_folder([scan.record for scan in scans]), []
    for number, scan in enumerate(scans, 1):
        verdict = "failed" if scan.failed else f"misfit {scan.residual_mm:.2f} mm"
        verdict += "" if scan.record.nose is None else ", nose given"
        colour = RED if scan.failed else AMBER if scan.doubtful else INK
        path = scan.record.path
        name = path.removeprefix(folder + os.sep)
        entries.append(Entry(number, path, name, verdict, colour, FAILURES.get(scan.status, "")))
    return entries


def _write_charts(
    album: Album,
    scans: Sequence[_Scan],
    entries: Sequence[Entry],
    count: int,
    settings: Normalize,
    work: Runtime,
    spool: IO[bytes],
) -> list[dict[str, Any]]:
    """The raw views of the worst `count` scans that can be read. A failed scan's front view becomes its tile."""
    # A bad fit says little about a file's axes; the good fits among the other files say more.
    usual = Counter(scan.view for scan in scans if not (scan.failed or scan.doubtful)).most_common(1)
    chosen = [at for at, scan in enumerate(scans) if scan.status != Status.UNREAD][:count]

    def draw(at: int) -> tuple[dict[str, Any], bytes] | None:
        scan, entry = scans[at], entries[at]
        try:
            cloud = prepare(scan.record.read())
        except (FacetorchError, OSError):  # gone since it was normalised
            return None
        guess = next(chain.from_iterable(guesses(cloud, settings)))
        axes = (usual[0][0] if usual else guess.axes) if scan.failed or scan.doubtful else scan.view
        views = raw_views(cloud, ROTATIONS[axes], ZOOM_MM / guess.unit_mm)
        nose = scan.record.nose or (None if scan.failed else [scan.row[f"nose_{axis}"] for axis in "xyz"])
        found = "" if nose is None else ". Marked: x={:.5g}  y={:.5g}  z={:.5g}".format(*nose)
        image = chart(views, f"#{entry.number}  {entry.name}:  {entry.failure or entry.verdict}{found}", nose)
        album.write(name := f"raw_{entry.number:04}.png", png(image))
        cell = csv_line([entry.path]).decode().rstrip("\r\n")
        shown = {"entry": entry, "reason": scan.row["reason"], "file": name, "size": image.size}
        return shown | {"map": click_map(views) | {"path": cell}}, sheets.raw_tile([view.image for view in views])

    charts = []
    for at, drawn in zip(chosen, _in_threads(draw, chosen, work, "raw scans", "scan"), strict=True):
        if drawn is not None:
            charts.append(drawn[0])
            if scans[at].failed:
                spool.seek(scans[at].index * TILE_BYTES)
                spool.write(drawn[1])
    return charts


def _write_sheets(
    album: Album, scans: Sequence[_Scan], entries: Sequence[Entry], work: Runtime, spool: IO[bytes]
) -> dict[str, Sequence[Entry]]:
    reading = Lock()

    def tile(scan: _Scan) -> bytes:
        with reading:
            spool.seek(scan.index * TILE_BYTES)
            return spool.read(TILE_BYTES)

    def draw(start: int) -> tuple[str, Sequence[Entry]]:
        name, rows = f"sheet_{start // PER_SHEET + 1:03}.png", slice(start, start + PER_SHEET)
        album.write(name, png(sheets.sheet(entries[rows], [tile(scan) for scan in scans[rows]])))
        return name, entries[rows]

    return dict(_in_threads(draw, range(0, len(scans), PER_SHEET), work, "sheets", "sheet"))


def _in_threads(draw: Callable[[int], T], items: Sequence[int], work: Runtime, label: str, unit: str) -> Iterator[T]:
    with ThreadPoolExecutor(min(torch.get_num_threads(), 8)) as pool, work.bar(label, len(items), unit) as bar:
        for result in pool.map(draw, items):
            bar.update()
            yield result
