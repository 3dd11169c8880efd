"""`facetorch score SCORES [DATA]`."""

import argparse
import re
from pathlib import Path

from facetorch.cli.arguments import add_config_dir, path_argument, split_words
from facetorch.errors import FacetorchError

KEYS = ("dataset", "protocol", "reporting", "device")
EXAMPLES = """examples:
  facetorch score all_pairs.npy manifest.csv --similarity protocol=mian
  facetorch score similarity.mtx FRGC dataset=frgc protocol=frgc_roc3
  facetorch score scores-dev.csv                      bob's CSV, which has its own labels
  facetorch score runs/first 'reporting.by=[age]'     a finished run, reported afresh
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SCORES [DATA] [--distance | --similarity] [--mask FILE] [--out DIR] [key=value ...]"
    parser.epilog, parser.formatter_class = EXAMPLES, argparse.RawDescriptionHelpFormatter
    text = f"a score file, the manifest or folder that labels a bare matrix, and settings of {', '.join(KEYS)}"
    parser.add_argument("words", nargs="+", metavar="SCORES, DATA, key=value", help=text)
    polarity = parser.add_mutually_exclusive_group()
    polarity.add_argument("--distance", action="store_const", const=True, help="lower scores are more alike")
    text = "higher scores are more alike"
    polarity.add_argument("--similarity", dest="distance", action="store_const", const=False, help=text)
    parser.add_argument(
        "--mask", type=path_argument, metavar="FILE", help="a BEE mask, or a matrix with 0 for pairs to ignore"
    )
    parser.add_argument("--out", type=path_argument, metavar="DIR", help="where results go (by default, under ./runs)")
    add_config_dir(parser)


def run(args: argparse.Namespace) -> int:
    paths, overrides = split_words(args.words)
    if not 1 <= len(paths) <= 2:
        raise FacetorchError("give one file of SCORES and at most one DATA; write settings as key=value with no spaces")
    groups = {re.split(r"[.=]", line.lstrip("+~"))[0]: line for line in overrides}
    for group, line in groups.items():
        if group not in KEYS:
            raise FacetorchError(f"{line}: the scores are made already; only {', '.join(KEYS)} can be set")
        if group == "dataset" and len(paths) == 1:
            raise FacetorchError(f"{line}: needs DATA")

    from facetorch.cli.config import load_config
    from facetorch.devices import resolve_device
    from facetorch.evaluation.external import evaluate_file
    from facetorch.evaluation.run import read_metrics
    from facetorch.report.formats import printable
    from facetorch.report.tables import closing_table

    config = load_config(overrides, args.config_dir)
    records = config.dataset.records(paths[1]) if paths[1:] else None
    result = evaluate_file(
        paths[0],
        records,
        config.protocol if "protocol" in groups else None,
        distance=args.distance,
        mask=args.mask,
        reporting=config.reporting,
        device=resolve_device(config.device),
    )
    if records:
        settings = {key: value for key, value in config.listed.items() if key.partition(".")[0] in KEYS}
        result.info["settings"] |= settings | {"data": str(paths[1])}
    out = args.out or Path("runs") / f"score-{paths[0].stem}"
    if (out / "metrics.json").exists() and read_metrics(out) != result.metrics:
        raise FacetorchError(f"{out}: holds other results; choose another --out")
    result.save(out)
    print(closing_table(result.metrics), printable(f"Report: {out / 'report.html'}"), sep="\n\n")
    return 0
