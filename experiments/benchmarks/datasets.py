"""Making synthetic scans, reading manifests and splitting them."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from experiments.benchmarks.harness import Row, main, timed
from facetorch.datasets import Auto, Record
from facetorch.evaluation.protocols import AllAgainstAll


def _read(records: list[Record]) -> None:
    for record in records:
        record.read()


def measure(device: torch.device, quick: bool) -> Iterator[Row]:
    cpu = torch.device("cpu")  # none of this runs on the device
    for resolution in 320, 640:
        records = Auto(people=2 if quick else 10, resolution=resolution).records(None)
        name = f"Synthetic scans, {resolution}x{resolution * 3 // 4}, one thread"
        yield Row(name, "scans", len(records), timed(partial(_read, records), cpu))

    with tempfile.TemporaryDirectory() as folder:
        manifest = Path(folder, "manifest.csv")
        for rows in (4007,) if quick else (4007, 40070):
            lines = (f"scans/{row}.ply,{row // 9},neutral\n" for row in range(rows))
            manifest.write_text("path,subject,expression\n" + "".join(lines))
            yield Row(f"Manifest of {rows:,} rows", "rows", rows, timed(partial(Auto().records, manifest), cpu))

    records = Auto(people=466, total_scans=4007).records(None)
    timing = timed(lambda: AllAgainstAll().split(records).hash(records), cpu)
    yield Row("Split and hash 4,007 x 4,007", "splits", 1, timing)


if __name__ == "__main__":
    main(measure)
