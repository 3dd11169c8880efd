"""The learned method's jobs on any scans, timed through Python and through the command line.

A job in Python follows a small one that loads the kernels and networks; a training does not. A command is timed whole,
with its start-up. No face is cached. CPU time counts every thread and child process.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from experiments.study import Study, command
from facetorch import Gallery, Recognizer, embed, evaluate
from facetorch.datasets import Record
from facetorch.errors import FacetorchError
from facetorch.methods.learned import LEARNED
from facetorch.normalize import normalize
from facetorch.pipeline import Cache
from facetorch.report.formats import Cell, Table
from facetorch.training.descriptor import DescriptorTask
from facetorch.training.trainer import train

TRAINING_STEPS = 10
Job = tuple[str, Callable[[], object], Sequence[object]]  # a name, its call, and its command's words if it has one


def _timed(work: Callable[[], object]) -> list[Cell]:
    start, cpu = time.perf_counter(), sum(os.times()[:4])
    work()
    return [Cell(f"{time.perf_counter() - start:.2f}"), Cell(f"{sum(os.times()[:4]) - cpu:.2f}")]


def _facetorch(*words: object) -> None:
    done = subprocess.run([sys.executable, "-m", "facetorch", *map(str, words)], capture_output=True, text=True)
    if done.returncode and "error:" in done.stderr.lower():  # a scan that fails sets the status too
        raise FacetorchError(done.stderr)


def _show(study: Study, title: str, jobs: Sequence[Job]) -> None:
    rows = []
    for name, call, words in jobs:
        rows.append([Cell(name), *_timed(call), *(_timed(partial(_facetorch, *words)) if words else [Cell("")] * 2)])
    study.show(Table(["Job", "Python, s", "CPU s", "Command, s", "CPU s"], rows, 1), title, published=False)


def jobs(study: Study) -> None:
    if study.data is None:
        raise FacetorchError("give DATA, a folder or a manifest of scans")
    config = study.config("method=learned")
    records, device, settings = config.dataset.records(study.data), config.device, config.normalize
    data, count, probe = [study.data, *study.typed], len(records), records[-1]
    options = {"device": device, "cache": Cache(dir=None)}
    embed(records[:2], **options)
    scans = [record.read() for record in records]
    faces, recognizer = normalize(scans, settings, device), Recognizer(LEARNED, device)
    with tempfile.TemporaryDirectory() as name:
        out = Path(name)
        gallery, uncached = Gallery(out / "a", device=device), [*data, "method=learned", "cache.dir=null", "--out"]
        timed: list[Job] = [
            (f"Read {count} scans", lambda: list(map(Record.read, records)), ()),
            ("Find and normalise them", partial(normalize, scans, settings, device), ()),
            ("Describe them", partial(recognizer.describe, faces), ()),
            ("embed", partial(embed, records, **options), ["embed", *uncached, out / "b.npz"]),
            (
                "evaluate",
                partial(evaluate, records, LEARNED, **options, out=out / "c"),
                ["evaluate", *uncached, out / "d"],
            ),
            ("enroll those of the gallery", partial(gallery.enroll, records), ["enroll", out / "e", *data]),
            ("identify one scan", partial(gallery.identify, probe), ["identify", out / "e", probe.path]),
        ]
        _show(study, "The learned method", timed)


def training(study: Study) -> None:
    device = study.config().device
    with tempfile.TemporaryDirectory() as name:
        settings = "train=descriptor", f"train.steps={TRAINING_STEPS}", f"device={device}"
        words = "train", *settings, "--out", Path(name, "b")
        call = partial(train, DescriptorTask(steps=TRAINING_STEPS), Path(name, "a"), device)
        _show(study, "Training", [(f"{TRAINING_STEPS} steps, with simulation and validation", call, words)])


def main(argv: Sequence[str] | None = None) -> int:
    return command("interfaces", __doc__, {"jobs": jobs, "training": training}, argv)


if __name__ == "__main__":
    sys.exit(main())
