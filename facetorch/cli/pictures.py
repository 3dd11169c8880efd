"""The commands that draw: `inspect` and `explain`."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from facetorch.cli.arguments import RUNS
from facetorch.cli.config import config_files, load, load_config
from facetorch.cli.jobs import Data
from facetorch.datasets import Record
from facetorch.degrade import degraded_record
from facetorch.devices import resolve_device
from facetorch.errors import FacetorchError
from facetorch.evaluation.run import Run
from facetorch.pictures import explanation, inspection
from facetorch.pictures.folder import INDEX, PictureFolder
from facetorch.pictures.run_errors import Replay
from facetorch.pipeline.job import file_name
from facetorch.report.findings import count_findings, findings_text
from facetorch.report.formats import printable
from facetorch.storage.keys import within

CHANGEABLE = ("device", "cache", "dataset")  # of a run's settings: where the work is done, and how the scans are found


def inspect(args: Namespace) -> int:
    data, config = Data(args.paths[0] if args.paths else None), load_config(args.overrides, args.config_dir)
    resolve_device(config.device)
    records = config.dataset.records(data.path)
    skipped = config.dataset.skipped(data.path, records) if data.path else []
    if args.only:
        records = [record for record in records if any(text in record.path for text in args.only)]
        if not records:
            raise FacetorchError(f"--only {args.only[0]}: no scan's path holds this text")
    records = [degraded_record(record, config.degrade, config.normalize) for record in records]
    out = args.out or RUNS / f"{file_name(data.name)}_inspect{'_only' if args.only else ''}"
    folder = inspection.output_folder(out, [data.path, config.dataset.labels])
    found = inspection.write_inspection(
        records, skipped, None, folder, config.normalize, args.raw, config.start(progress=True)
    )
    if len(found.scans) == 1:
        print("\n".join(f"{name}: {value}" for name, value in found.scans[0].items() if value != ""))
    print(f"{found.summary()}\nOpen {found.index}")
    return 0


def explain(args: Namespace) -> int:
    from facetorch.pictures.explanation_figure import draw, headline
    from facetorch.report.style import encode  # it imports Matplotlib

    first, of_run = args.paths[0], len(args.paths) != 2
    if first.is_file() if of_run else first.is_dir():
        raise FacetorchError("give two scans, the folder of a run, or that folder with a probe and a gallery scan")
    if len(args.paths) > 1 and (args.count is not None or args.channel):
        raise FacetorchError("--count and --channel choose among a run's errors; they do not go with two scans")
    out = args.out or (first if of_run else RUNS) / "explain"
    folder = PictureFolder(out.absolute(), "explain", r"explanation_\d+\.(png|pdf)")
    folder.check()
    groups = _explanations(args)

    folder.clear()
    pictures = {}
    for number, group in enumerate(groups, 1):
        figure, name = draw(group), f"explanation_{number:02}"
        for suffix in dict.fromkeys(("png", args.format)):
            folder.write(f"{name}.{suffix}", encode(figure, suffix))
        pictures[f"{name}.png"] = group
        print(f"{number}. {printable(group[0].names[0])}")
        for each in group:
            print("  ", printable(": ".join(filter(None, [each.names[1], each.title, headline(each)]))))
    folder.write_index(data=str(first) if of_run else "", pictures=pictures)
    for note in dict.fromkeys(note for group in groups for each in group for note in each.notes):
        print(printable(note), file=sys.stderr)
    shown = {name: row for group in groups for each in group for name, row in zip(each.names, each.scans, strict=True)}
    if findings := findings_text(count_findings(shown.values())):
        print(findings)
    print(f"Open {folder.path / INDEX}")
    return 0


def _explanations(args: Namespace) -> Sequence[Sequence[explanation.Explanation]]:
    """Those for each picture."""
    if len(args.paths) == 2:
        config = load_config(args.overrides, args.config_dir)
        probe, gallery = (Record(str(path), "", config.dataset.reader) for path in args.paths)
        probe = degraded_record(probe, config.degrade, config.normalize)
        return [[explanation.explain(probe, gallery, config.method, normalize=config.normalize, device=config.device)]]
    run = reopen_run(args.paths[0], args.overrides, args.config_dir)
    if len(args.paths) == 1:
        return run.errors(5 if args.count is None else args.count, args.channel)
    _, probe_name, gallery_name = (word for word in args.words if word not in args.overrides)
    return [[run.pair(run.find(probe_name, "probe"), run.find(gallery_name, "gallery"))]]


def reopen_run(folder: Path, overrides: Sequence[str], config_dir: Path | None) -> Replay:
    """A finished run, with the experiment that made it, rebuilt from the settings that it lists."""
    run, files = Run.load(folder), config_files(config_dir)
    listed = run.info.get("settings") or {}
    if "method._target_" not in listed:
        raise FacetorchError(f"{folder}: its scores come from another tool; name two scans to explain them")
    for line in overrides:
        if not within(files.key(line), CHANGEABLE):
            raise FacetorchError(f"{line}: a run is explained with its own settings; name two scans to try others")
    replaced = ["device", "reporting", *map(files.key, overrides)]
    try:
        config, _ = load(files, overrides, {key: value for key, value in listed.items() if not within(key, replaced)})
    except FacetorchError as error:
        advice = "" if config_dir else " (a run of your own method needs its --config-dir)"
        raise FacetorchError(f"{folder}: cannot restore its settings{advice}: {error}") from error
    data = Path(run.info["data"]) if run.info.get("data") else None
    if data is None and not run.info.get("synthetic"):
        raise FacetorchError(f"{folder}: was made from records in Python; use facetorch.explain_errors there")
    return Replay(run, config.experiment(config.dataset.records(data), data), config.start(progress=True))
