"""The commands that work on scores already made: `compare`, `export` and `score`."""

import json
import re
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from facetorch.cli.arguments import RUNS
from facetorch.devices import resolve_device
from facetorch.errors import FacetorchError
from facetorch.evaluation.export import export as export_scores
from facetorch.evaluation.external import evaluate_file
from facetorch.evaluation.run import Run, check_not_all_failed
from facetorch.report.formats import as_latex, as_markdown, as_text, printable
from facetorch.report.tables import closing_table
from facetorch.storage import jobs
from facetorch.storage.keys import tensors_key, within

STYLES = {"text": as_text, "markdown": as_markdown, "latex": as_latex}
SCORE_KEYS = ("dataset", "protocol", "reporting", "device")


def compare(args: Namespace) -> int:
    from facetorch.comparison import compare as compare_runs  # it imports pandas

    names = "labels", "channels", "metrics", "groups", "baseline", "all_pairs", "by", "device", "out"
    bins = args.bins[0] if args.bins and len(args.bins) == 1 else args.bins
    comparison = compare_runs(*args.runs, bins=bins, **{name: getattr(args, name) for name in names})
    if args.labels:  # a sweep's points are sorted, so their order may not be the one that was typed
        for label, name in comparison.own_names.items():
            print(printable(f'"{label}" is {name}'), file=sys.stderr)
    if args.json:
        print(json.dumps(comparison.as_json(), indent=1))
        return 0
    tables = [comparison.table(), comparison.differences(), *map(comparison.breakdown, comparison.columns)]
    print("\n\n".join(STYLES[args.format](table) for table in tables if table.rows))
    if args.out:
        print(printable(f"Report: {args.out / 'report.html'}"), file=sys.stderr)
    return 0


def export(args: Namespace) -> int:
    scores = Run.load(args.run).scores
    if args.channel is not None:
        if args.channel not in scores.channels:
            raise FacetorchError(f"{args.run}: no channel {args.channel!r}; it has {', '.join(scores.channels)}")
        scores = replace(scores, channels={args.channel: scores.channels[args.channel]})
    for path in export_scores(scores, args.out or args.run / "export" / args.format, args.format, args.strangers):
        print(printable(str(path)))
    return 0


def score(args: Namespace) -> int:
    from facetorch.cli.config import load_config  # it imports Hydra, which the other commands here can spare

    file, data = args.paths[0], args.paths[1] if len(args.paths) == 2 else None
    groups = {re.split(r"[.=]", line.lstrip("+~"))[0]: line for line in args.overrides}
    for group, line in groups.items():
        if group not in SCORE_KEYS:
            raise FacetorchError(f"{line}: the scores are made already; only {', '.join(SCORE_KEYS)} can be set")
        if group == "dataset" and data is None:
            raise FacetorchError(f"{line}: needs DATA")
    config = load_config(args.overrides, args.config_dir)
    records = config.dataset.records(data) if data else None
    protocol = config.protocol if "protocol" in groups else None
    device = resolve_device(config.device)
    result = evaluate_file(
        file, records, protocol, distance=args.distance, mask=args.mask, reporting=config.reporting, device=device
    )
    if records:
        settings = {key: value for key, value in config.listed.items() if within(key, SCORE_KEYS)}
        result.info["settings"] |= settings | {"data": str(data)}
    out = args.out or RUNS / f"score-{file.stem}"
    if any((out / name).exists() for name in (jobs.CLAIM, jobs.RESULT)) and not _is_saved_in(out, result):
        raise FacetorchError(f"{out}: holds other results; choose another --out")
    check_not_all_failed(result.scans, out)
    result.save(out)
    print(closing_table(result.metrics), printable(f"Report: {out / 'report.html'}"), sep="\n\n")
    return 0


def _is_saved_in(out: Path, run: Run) -> bool:
    """Whether `out` holds this run, from any release: the rates and notes may differ, but not what they come from."""

    def sources(run: Run) -> tuple[Any, ...]:
        matrices = tensors_key({**run.scores.channels, "mask": run.scores.mask})
        subjects = [*run.scores.probe_subjects, *run.scores.gallery_subjects]
        return run.info.get("data"), run.reporting, matrices, subjects

    return jobs.state(out) == "ok" and sources(Run.load(out)) == sources(run)
