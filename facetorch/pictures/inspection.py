"""`inspect`: every normalised face on contact sheets, worst fits first, and the raw scans behind the worst."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain
from os import PathLike
from pathlib import Path
from statistics import mode
from typing import Any

import torch

from facetorch.checks import checked
from facetorch.datasets import Auto, Dataset, Record
from facetorch.datasets.inputs import Data, records_of
from facetorch.devices import usable_cores
from facetorch.errors import FacetorchError
from facetorch.evaluation.run import SCAN_COLUMNS
from facetorch.face import Flaw, Status
from facetorch.normalize import Normalize, prepare
from facetorch.normalize.views import ROTATIONS, guesses
from facetorch.pictures import sheets
from facetorch.pictures.drawing import png
from facetorch.pictures.folder import INDEX, PictureFolder
from facetorch.pictures.raw_views import chart, click_map, raw_views
from facetorch.pictures.sheets import FAILURES, PER_SHEET, InspectedScan, TileFile
from facetorch.pipeline import Cache, Execution, Runtime, face_batches
from facetorch.report.findings import count_findings, findings_text
from facetorch.storage.files import absolute
from facetorch.storage.spreadsheet import csv_line, write_csv

SCANS = "scans.csv"
RAW_LEAST, RAW_MOST = 12, 96  # scans that are shown raw, unless told
ZOOM_MM = 250  # around a given nose, so that a rough one in a whole room can be refined


@dataclass(frozen=True)
class Inspection:
    """What `inspect` found and wrote."""

    index: Path  # the page that shows everything
    scans: list[dict[str, Any]]  # the rows of scans.csv, in the data's order
    sheets: list[Path]
    failed: int
    findings: dict[str, int]  # as in a run's metrics.json

    @property
    def doubtful(self) -> int:
        return self.findings["doubtful"]

    def summary(self) -> str:
        """The counts, on one line."""
        others = findings_text(self.findings | {"doubtful": 0})
        return f"Scans: {len(self.scans):,}. Failed: {self.failed:,}. Doubtful: {self.doubtful:,}. {others}".rstrip()


@checked
def inspect(
    data: Data | Iterator[Record],
    out: str | PathLike[str],
    *,
    normalize: Normalize | None = None,
    dataset: Dataset | None = None,
    raw: int | None = None,
    device: str | torch.device = "auto",
    cache: Cache | None = None,
    progress: bool = False,
) -> Inspection:
    """Write scans.csv, the sheets and index.html into `out`. The arguments are those of `evaluate`.

    The worst `raw` scans are also shown as their files hold them; by default, the failed and doubtful ones.
    """
    dataset, normalize = dataset or Auto(), normalize or Normalize()
    records, path = records_of(list(data) if isinstance(data, Iterator) else data, dataset)
    if not records:
        raise FacetorchError("there are no scans to inspect")
    folder = output_folder(out, [path, dataset.labels])
    runtime = Execution(device=str(device), cache=cache or Cache()).start(progress=progress)
    skipped = dataset.skipped(path, records) if path else []
    return write_inspection(records, skipped, path, folder, normalize, raw, runtime)


def write_inspection(
    records: list[Record],
    skipped: Sequence[Path],
    path: Path | None,
    folder: PictureFolder,
    normalize: Normalize,
    raw: int | None,
    runtime: Runtime,
) -> Inspection:
    """`inspect`, once the `records` and the `skipped` files at `path` are listed."""
    if raw is not None and raw < 0:
        raise FacetorchError(f"--raw {raw}: give a number of scans, 0 or more")
    folder.path.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder.path) as file:
        tiles = TileFile(file)
        scans = sorted(_normalize(records, normalize, runtime, tiles), key=InspectedScan.order)
        for at, scan in enumerate(scans):
            scan.row = scan.row | {"subject": scan.record.subject, "number": at + 1, "sheet": at // PER_SHEET + 1}
        failed, doubtful = sum(scan.failed for scan in scans), sum(scan.doubtful for scan in scans)
        folder.clear()

        raw = min(max(failed + doubtful, RAW_LEAST), RAW_MOST) if raw is None else raw
        worst = [scan for scan in scans if scan.status != Status.UNREAD][:raw]
        # A bad fit says little about a file's axes; the good fits among the other files say more.
        good_views = [scan.view for scan in scans if not (scan.failed or scan.doubtful)]
        write_chart = partial(_write_chart, folder, tiles, normalize, mode(good_views) if good_views else None)
        charts = _in_threads(write_chart, worst, runtime.bar("raw scans", len(worst), "scan"))

        pages = {}
        for start in range(0, len(scans), PER_SHEET):
            pages[f"sheet_{start // PER_SHEET + 1:03}.png"] = scans[start : start + PER_SHEET]
        bar = runtime.bar("sheets", len(pages), "sheet")
        _in_threads(lambda name: folder.write(name, png(sheets.sheet(pages[name], tiles))), list(pages), bar)

    table = [scan.row for scan in sorted(scans, key=lambda scan: scan.index)]
    with folder.outputs.writing() as new:
        write_csv(new / SCANS, table, SCAN_COLUMNS)
    findings = count_findings(table, len(skipped))
    found = Inspection(folder.path / INDEX, table, [folder.path / name for name in pages], failed, findings)
    folder.write_index(
        data=_common_folder(records) if path is None else str(path),
        summary=found.summary(),
        skipped=list(map(str, skipped)),
        unread=[scan.row["reason"] for scan in scans if scan.status == Status.UNREAD],
        charts=[each for each in charts if each],
        sheets=pages,
        cell=sheets.CELL,
        columns=sheets.COLUMNS,
    )
    return found


def output_folder(out: str | PathLike[str], inputs: Sequence[Path | str | None]) -> PictureFolder:
    """The checked folder. An edited scans.csv makes a good manifest, so it may be among the `inputs`, which stay."""
    folder = PictureFolder(absolute(out), "inspect", r"scans\.csv|(sheet|raw)_\d+\.png")
    folder.check()
    table = folder.path / SCANS
    if any(name and absolute(name).resolve() == table.resolve() for name in inputs):
        raise FacetorchError(f"{table} is an input, and would be replaced; rename it, or choose another --out")
    return folder


def _normalize(
    records: list[Record], settings: Normalize, runtime: Runtime, tiles: TileFile
) -> Iterator[InspectedScan]:
    """Normalise the scans, and put their faces into `tiles`."""
    prefix = _common_folder(records) + os.sep
    for batch in face_batches(records, settings, runtime):
        faces = batch.faces
        for at, tile in enumerate(sheets.face_tiles(faces)):
            index = batch.indices[at]
            tiles[index] = tile
            name = records[index].path.removeprefix(prefix)
            status, flaws = Status(int(faces.status[at])), Flaw(int(faces.flaws[at]))
            residual_mm, view = float(faces.residual_mm[at]), int(faces.view[at])
            yield InspectedScan(index, records[index], name, batch.rows[at], status, flaws, residual_mm, view)


def _common_folder(records: Sequence[Record]) -> str:
    return os.path.commonprefix([record.path for record in records]).rpartition(os.sep)[0]  # noqa: RUF071


def _write_chart(
    folder: PictureFolder, tiles: TileFile, settings: Normalize, usual_view: int | None, scan: InspectedScan
) -> dict[str, Any] | None:
    """Write a scan's raw views, and return what the page needs of them. They become the tile of a failed scan."""
    try:
        cloud = prepare(scan.record.read())
    except (FacetorchError, OSError):  # gone since it was normalised
        return None
    guess = next(chain.from_iterable(guesses(cloud, settings)))
    view = scan.view
    if scan.failed or scan.doubtful:
        view = guess.axes if usual_view is None else usual_view
    views = raw_views(cloud, ROTATIONS[view], ZOOM_MM / guess.unit_mm)
    if scan.failed:
        tiles[scan.index] = sheets.tile([each.image for each in views[:2]])

    title = f"#{scan.row['number']}  {scan.name}:  {FAILURES.get(scan.status, scan.verdict)}"
    nose = scan.record.nose or (None if scan.failed else [scan.row[f"nose_{axis}"] for axis in "xyz"])
    if nose is not None:
        title += ". Marked: x={:.5g}  y={:.5g}  z={:.5g}".format(*nose)
    image, name = chart(views, title, nose), f"raw_{scan.row['number']:04}.png"
    folder.write(name, png(image))
    path_cell = csv_line([scan.record.path]).decode().rstrip("\r\n")
    return {"scan": scan, "file": name, "size": image.size, "map": click_map(views) | {"path": path_cell}}


def _in_threads(draw: Callable[[Any], Any], items: Sequence[Any], bar: Any) -> list[Any]:
    results = []
    with ThreadPoolExecutor(min(usable_cores(), 8)) as pool, bar:
        for result in pool.map(draw, items):
            results.append(result)
            bar.update()
    return results
