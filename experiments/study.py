"""What the experiments share: their arguments, their runs, and the rule for when published figures are shown."""

import argparse
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from facetorch.cli.arguments import split_words
from facetorch.cli.config import load_config
from facetorch.cli.jobs import Data
from facetorch.cli.schema import NOT_IN_RESULTS, Config
from facetorch.errors import FacetorchError
from facetorch.evaluation.run import Run
from facetorch.pipeline.evaluate import run_job
from facetorch.report.formats import Table, as_latex, as_markdown, as_text
from facetorch.report.tables import SYNTHETIC
from facetorch.storage.keys import within


@dataclass(frozen=True)
class Study:
    """One experiment as the user asked for it."""

    name: str
    data: Path | None  # None: the built-in synthetic faces
    typed: Sequence[str]  # the user's `key=value` words, which win over the experiment's own
    out: Path

    def overrides(self, *own: str) -> list[str]:
        keys = {_key(word) for word in self.typed}
        return [*(word for word in own if _key(word) not in keys), *self.typed]

    def config(self, *own: str) -> Config:
        return load_config(self.overrides(*own))

    def run(self, config: Config, label: str) -> Run:
        """An ordinary run, with its report, in a subfolder of `out`. One that is already there is reused."""
        job = Data(self.data).job(config, self.out).in_subfolder(label)
        return run_job(job, progress=True) or Run.load(job.folder)

    def on(self, config: Config, database: str) -> bool:
        """Whether the scans are `database`'s, so that its published figures may stand beside ours."""
        return self.data is not None and config.listed["dataset"] == database

    def show(self, table: Table, title: str, published: bool, differences: Sequence[str] = ()) -> None:
        """Print and save `table`, saying what it can be compared with. `differences` are from the paper's set-up."""
        if published:
            changed = [word for word in self.typed if not within(_key(word), (*NOT_IN_RESULTS, "device"))]
            notes = [f"Unlike the paper: {'; '.join(found)}."] if (found := [*differences, *changed]) else []
        else:
            reason = SYNTHETIC if self.data is None else "These scans are not the paper's database."
            notes = [f"{reason} The published figures are not comparable, and are left out."]
        table = replace(table, notes=[*table.notes, *notes])
        self.path(".md").write_text(as_markdown(table), encoding="utf-8")
        self.path(".tex").write_text(as_latex(table), encoding="utf-8")
        print(f"\n{title}{', on SYNTHETIC faces' * (self.data is None)}\n\n{as_text(table)}\n\nResults: {self.out}")

    def path(self, ending: str) -> Path:
        self.out.mkdir(parents=True, exist_ok=True)
        return self.out / f"{self.name}{ending}"


def _key(word: str) -> str:
    return word.partition("=")[0].lstrip("+~")


def command(
    folder: str, about: str | None, experiments: Mapping[str, Callable[[Study], int | None]], argv: Sequence[str] | None
) -> int:
    """The command line of a module of experiments. Results go to runs/`folder` by default."""
    parser = argparse.ArgumentParser(
        f"python -m experiments.{folder}", description=about, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("name", choices=experiments)
    text = "the scans (by default, synthetic faces), and settings as for `facetorch evaluate`"
    parser.add_argument("words", nargs="*", default=[], metavar="DATA, key=value", help=text)
    parser.add_argument("--out", type=Path, default=Path("runs", folder), metavar="DIR", help="default: %(default)s")
    args = parser.parse_intermixed_args(argv)
    try:
        paths, typed = split_words(args.words, most_paths=1)
        study = Study(args.name, next(iter(paths), None), typed, args.out.expanduser().absolute())
        return experiments[args.name](study) or 0
    except (FacetorchError, OSError) as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 1
