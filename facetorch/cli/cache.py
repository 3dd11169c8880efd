"""`facetorch cache`."""

import argparse
from collections import Counter

from facetorch.errors import FacetorchError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [show | clear] [cache.dir=DIR]"
    text = "show (the default) or clear, and the settings that say where the cache is"
    parser.add_argument("words", nargs="*", metavar="ACTION, key=value", help=text)


def run(args: argparse.Namespace) -> int:
    actions = [word for word in args.words if "=" not in word] or ["show"]
    if actions not in (["show"], ["clear"]):
        raise FacetorchError(f"{' '.join(actions)}: use show or clear, and cache.dir=DIR for another folder")

    from facetorch.cli.config import load_config

    cache = load_config([word for word in args.words if "=" in word]).cache
    if cache.dir is None:
        raise FacetorchError("cache.dir=null: there is no cache")
    store, counts, sizes = cache.open(), Counter[str](), Counter[str]()
    for entry in store.entries():
        counts[entry.stage] += 1
        sizes[entry.stage] += entry.size
    total = f"{counts.total():,} entries, {sizes.total() / 1e6:,.1f} MB"
    if actions == ["clear"]:
        store.clear()
        if left := sum(1 for _ in store.entries()):
            raise FacetorchError(f"{cache.dir}: {left:,} entries remain; a job is writing there, or they are not yours")
        print(f"Removed {total} from {cache.dir}")
        return 0
    print(f"{cache.dir}: {total} of at most {cache.max_gb:g} GB")
    for stage in sorted(counts):
        print(f"  {stage:<10}{counts[stage]:>9,} entries{sizes[stage] / 1e6:>11,.1f} MB")
    return 0
