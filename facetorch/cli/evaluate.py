"""`facetorch evaluate`, and `facetorch cache`."""

from argparse import Namespace
from collections import Counter

from omegaconf import OmegaConf

from facetorch.cli.arguments import RUNS
from facetorch.cli.config import config_files, load, load_config
from facetorch.cli.jobs import Data, hardware, run_jobs
from facetorch.cli.launchers import Launcher
from facetorch.devices import resolve_device
from facetorch.errors import FacetorchError
from facetorch.evaluation.run import read_metrics
from facetorch.pipeline.evaluate import run_job
from facetorch.pipeline.experiment import device_name
from facetorch.report.tables import closing_table
from facetorch.storage import jobs


def evaluate(args: Namespace) -> int:
    files, data = config_files(args.config_dir), [Data(path) for path in dict.fromkeys(args.paths or [None])]
    if len(data) > 1 and not args.multirun:
        raise FacetorchError(
            f"{data[1].path}: one path too many; write settings as key=value with no spaces, or add -m to sweep DATA"
        )
    if args.out and args.out.is_file():
        raise FacetorchError(f"--out {args.out}: this is a file; give a folder")
    if args.multirun and not args.show:
        from facetorch.cli.sweep import Sweep  # it imports pandas

        return Sweep(files, data, args.overrides, args.out, args.wait).run()
    config, tree = load(files, args.overrides)
    if args.show:
        print(OmegaConf.to_yaml(tree), end="")
        return 0

    launcher = Launcher(files.compose(args.overrides).config.hydra.launcher, args.wait)
    launcher.check_device(config.device)
    job = data[0].job(config, args.out or RUNS)
    if args.out is None:
        job = job.in_subfolder(f"{data[0].name}_{config.listed['method']}")
    if job.finished():
        print(f"Already finished in {job.folder}")
    elif launcher.kind == "basic" and config.shards == 1:
        device = resolve_device(config.device)
        print(f"Device: {device} ({device_name(device)}).", flush=True)
        run_job(job, progress=True)
    else:
        run_jobs({job: config}, launcher, job.folder)
        if not args.wait:
            print(f"Not waiting. The results will be in {job.folder}; repeat the command to see them, or to resume")
            return 0
        if jobs.state(job.folder) == "failed":
            raise FacetorchError(f"{jobs.reason(job.folder)} (traceback in {job.folder / jobs.ERROR})")
        if jobs.state(job.folder) == "incomplete":
            raise FacetorchError(f"{job.folder}: incomplete; repeat the command to resume it")
    metrics = read_metrics(job.folder)
    seconds = ", ".join(f"{stage} {value:.1f}" for stage, value in metrics["seconds"].items())
    print(f"\n{closing_table(metrics)}\n\n{hardware(metrics)}. Seconds: {seconds}.\nResults: {job.folder}")
    return 0


def cache(args: Namespace) -> int:
    actions = [word for word in args.action if "=" not in word] or ["show"]
    if actions not in (["show"], ["clear"]):
        raise FacetorchError(f"{' '.join(actions)}: use show or clear, and cache.dir=DIR for another folder")
    cache = load_config([word for word in args.action if "=" in word]).cache
    if cache.dir is None:
        raise FacetorchError("cache.dir=null: there is no cache")
    store, counts, sizes = cache.open(), Counter[str](), Counter[str]()
    for entry in store.entries():
        counts[entry.stage] += 1
        sizes[entry.stage] += entry.size
    total = f"{counts.total():,} entries, {sizes.total() / 1e6:,.1f} MB"
    if actions == ["clear"]:
        store.clear()
        left = len(list(store.entries()))
        if left:
            raise FacetorchError(f"{cache.dir}: {left:,} entries remain; a job is writing there, or they are not yours")
        print(f"Removed {total} from {cache.dir}")
        return 0
    print(f"{cache.dir}: {total} of at most {cache.max_gb:g} GB")
    for stage in sorted(counts):
        print(f"  {stage:<10}{counts[stage]:>9,} entries{sizes[stage] / 1e6:>11,.1f} MB")
    return 0
