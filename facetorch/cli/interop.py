"""The commands that write faces and embeddings for other tools: `embed` and `normalize`."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import get_args

from facetorch.cli.arguments import RUNS
from facetorch.cli.config import load_config
from facetorch.cli.jobs import Data
from facetorch.cli.schema import Config
from facetorch.datasets import Record
from facetorch.degrade import degraded_record
from facetorch.interop.embeddings import write_embeddings
from facetorch.interop.face_files import MANIFEST, Format, write_faces
from facetorch.methods.method import Method
from facetorch.pipeline.job import file_name
from facetorch.report.findings import Row, count_findings, findings_text
from facetorch.report.formats import printable

MOST_LISTED = 5  # of the scans that failed


def embed(args: Namespace) -> int:
    data, config = _data_and_config(args)
    out = args.out or RUNS / f"{file_name(data.name)}_embeddings.npz"
    records, skipped = _records(data, config)
    done = write_embeddings(records, out, Method.of(config.method), config.normalize, config.start(progress=True))
    _print_counts(done.scans.rows, skipped)
    print(f"The embeddings of {' and '.join(done.recognizer.channels)} are in {out}")
    return 0


def normalize(args: Namespace) -> int:
    data, config = _data_and_config(args)
    out = args.out or RUNS / f"{file_name(data.name)}_faces"
    records, skipped = _records(data, config)
    formats = [args.format] if args.format else get_args(Format)
    rows = write_faces(records, data.path, out, formats, config.normalize, config.start(progress=True))
    _print_counts(rows, skipped)
    print(f"The faces are listed in {out / MANIFEST}")
    return 0


def _data_and_config(args: Namespace) -> tuple[Data, Config]:
    config = load_config(["method=learned", *args.overrides], args.config_dir)
    return Data(args.paths[0] if args.paths else None), config


def _records(data: Data, config: Config) -> tuple[list[Record], int]:
    """The scans, and the number of files that were passed over. As in `inspect`, `degrade` applies to every scan."""
    records = config.dataset.records(data.path)
    skipped = config.dataset.skipped(data.path, records) if data.path else []
    return [degraded_record(record, config.degrade, config.normalize) for record in records], len(skipped)


def _print_counts(rows: Sequence[Row], skipped_files: int) -> None:
    failed = [row for row in rows if row["status"] == "failed"]
    for row in failed[:MOST_LISTED]:
        reason = row["reason"].removeprefix(f"{row['path']}: ")
        print(printable(f"failed: {row['path']}: {reason}"), file=sys.stderr)
    if len(failed) > MOST_LISTED:
        print(f"{len(failed) - MOST_LISTED:,} more failed; `facetorch inspect` lists them all", file=sys.stderr)
    findings = findings_text(count_findings(rows, skipped_files))
    print(f"Scans: {len(rows):,}. Failed: {len(failed):,}. {findings}".rstrip())
