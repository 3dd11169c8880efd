"""An evaluation from end to end. Read it from the top; normalize/stages.py and methods/recognizer.py do the work.

records -> split -> faces -> fit -> describe and compare, in blocks -> fuse -> Run
"""

import time
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from facetorch.checks import checked
from facetorch.datasets import Auto, Dataset, Record
from facetorch.datasets.inputs import Data, records_of
from facetorch.degrade import Degrade
from facetorch.degrade.records import is_degraded
from facetorch.errors import FacetorchError
from facetorch.evaluation.protocols import Protocol, Roles
from facetorch.evaluation.run import Run, check_not_all_failed
from facetorch.evaluation.split import Split
from facetorch.face import numbered
from facetorch.matching.fusion import fuse_paper, t_normalize
from facetorch.methods.channel import Channel
from facetorch.methods.method import Method
from facetorch.methods.mian import MIAN
from facetorch.methods.recognizer import COHORT_SCANS, Recognizer, cohort_order
from facetorch.metrics.settings import Reporting
from facetorch.normalize import Normalize
from facetorch.pipeline.blocks import BlockedDistances
from facetorch.pipeline.caching import fit_cached
from facetorch.pipeline.copies import content_ids
from facetorch.pipeline.degraded import with_degraded_probes
from facetorch.pipeline.experiment import Experiment, run_info
from facetorch.pipeline.job import Job
from facetorch.pipeline.runtime import Execution, Runtime
from facetorch.pipeline.shards import Shard
from facetorch.pipeline.stored import StoredScans
from facetorch.report.findings import add_findings
from facetorch.storage.cache import Cache
from facetorch.storage.files import absolute
from facetorch.storage.keys import flatten, plain


@checked
def evaluate(
    data: Data = None,
    method: Method | Channel = MIAN,
    *,
    normalize: Normalize | None = None,
    dataset: Dataset | None = None,
    protocol: Protocol | None = None,
    degrade: Degrade | None = None,
    reporting: Reporting | None = None,
    device: str | torch.device = "auto",
    cache: Cache | None = None,
    out: str | PathLike[str] | None = None,
    progress: bool = False,
) -> Run:
    """From scans to recognition rates, as `facetorch evaluate` does it. Each None is the command's default.

    `data` is records, or a path for `dataset` to list; without it, the built-in synthetic faces are used.
    `Cache(dir=None)` turns the cache off. With `out`, the run is saved there, and resumes from there if it was cut off.
    """
    method = Method.of(method)
    normalize = normalize or method.default_normalize
    protocol, degrade, reporting = protocol or Roles(), degrade or Degrade(), reporting or Reporting()
    records, path = records_of(data, dataset)
    if not records or not all(isinstance(record, Record) for record in records):
        raise FacetorchError("data must be the path of a folder or a manifest, or one or more Records")
    settings = plain({"method": method, "normalize": normalize, "protocol": protocol, "reporting": reporting})
    settings["degrade"] = plain(degrade)
    if data is None or path is not None:
        settings["dataset"] = plain(dataset or Auto())
    skipped = (dataset or Auto()).skipped(path, records) if path else []
    experiment = Experiment(
        records, method, normalize, protocol, reporting, str(path or ""), flatten(settings), skipped, degrade
    )
    experiment.check()
    execution = Execution(device=str(device), cache=cache or Cache())
    runtime = execution.start(progress=progress)
    if out is None:
        return run_experiment(experiment, runtime)
    job = Job.at(absolute(out), experiment, execution)
    return run_job(job, progress) or Run.load(job.folder, runtime.device)


def run_experiment(experiment: Experiment, runtime: Runtime, out: Path | None = None) -> Run:
    """Every step, in memory. If every scan fails, it raises, and leaves their scans.csv in `out`."""
    start = time.perf_counter()
    experiment.method.load_networks(runtime.device)
    scans, split = load_scans(experiment, runtime, out)
    recognizer = fit_recognizer(experiment.method, scans, split, runtime)
    distances = compare_in_blocks(recognizer, scans, split, runtime, Shard())
    scores = split.scores(fuse(recognizer, distances, scans, split), scans.records)
    seconds = dict(runtime.seconds, total=time.perf_counter() - start)
    info = run_info(experiment, recognizer, scans, split, runtime)
    matchers = {form for blocks in distances.values() for form in blocks.matchers}
    info["matcher"] = " and ".join(sorted(matchers)) or "the method's own"
    info["work"]["scoring_seconds"] = {name: blocks.seconds for name, blocks in distances.items()}
    rows = _rows(scans)
    info["findings"] |= add_findings(rows, split.leaks(scans.records) | _seen_before(recognizer, scans, split))
    return Run(scores, rows, seconds, info, experiment.reporting, runtime.device)


def load_scans(experiment: Experiment, runtime: Runtime, out: Path | None = None) -> tuple[StoredScans, Split]:
    """Read and normalise the scans that the protocol and the method use. The split that is returned indexes those.

    `StoredScans` is `record.read()` and then `normalize` of normalize/stages.py, in batches and through the cache.
    """
    split = experiment.protocol.split(experiment.records)
    train = split.train if experiment.method.learns else []
    used = sorted({*split.probes, *split.gallery, *train})
    scans = StoredScans([experiment.records[index] for index in used], experiment.normalize, runtime)

    row_of = {index: row for row, index in enumerate(used)}
    probes, gallery = [row_of[index] for index in split.probes], [row_of[index] for index in split.gallery]
    train = [row_of[index] for index in train]
    check_not_all_failed(_rows(scans), out)
    ids = content_ids(scans, runtime)
    split = Split(probes, gallery, train, split.mask, digests=scans.summary.digest.tolist())
    split = split.without_copies(scans.records, ids)
    if experiment.degrade.active:
        records, split = with_degraded_probes(experiment, scans, split)
        scans = StoredScans(records, experiment.normalize, runtime)
    return scans, split


def _seen_before(recognizer: Recognizer, scans: StoredScans, split: Split) -> dict[str, dict[int, str]]:
    """Like `Split.leaks`: the tested scans of people whom a channel's weights were trained on."""
    subjects, people, names = [record.subject for record in scans.records], set(), set()
    for channel in recognizer.channels.values():
        trained_on = channel.trained_on()
        people |= trained_on.people_among(subjects, split.digests)
        names |= trained_on.names_among(subjects)
    tested, namesakes = {*split.probes, *split.gallery}, names - people
    surely = (row for row in tested if subjects[row] in people)
    perhaps = (row for row in tested if subjects[row] in namesakes)
    return {
        "in_weights": dict.fromkeys(surely, "the weights were trained on this person"),
        "name_in_weights": dict.fromkeys(perhaps, "the weights were trained on a person of this name"),
    }


def _rows(scans: StoredScans) -> list[dict[str, Any]]:
    pairs = zip(scans.rows, scans.records, strict=True)
    return [row | {"subject": record.subject, "degraded": is_degraded(record)} for row, record in pairs]


def fit_recognizer(method: Method, scans: StoredScans, split: Split, runtime: Runtime) -> Recognizer:
    """Let each channel learn from the gallery and the training scans: `Recognizer.fit_channel`, through the cache."""
    recognizer = Recognizer(method, runtime.device)
    recognizer.choose_channels(textured=bool(scans.summary.textured[split.probes + split.gallery].any()))
    for name, channel in recognizer.channels.items():
        can_learn = channel.learns and scans.summary.ok[split.gallery].any()
        recognizer.fitted[name] = fit_cached(recognizer, name, scans, split, runtime) if can_learn else {}
    return recognizer


def compare_in_blocks(
    recognizer: Recognizer, scans: StoredScans, split: Split, runtime: Runtime, shard: Shard
) -> dict[str, BlockedDistances]:
    """Each channel's distances from the probes to the gallery, and for fusion those within the gallery's cohort.

    Each block is `Recognizer.describe_channel` of its rows and columns, and then `Recognizer.compare_channel`.
    """
    distances = {name: BlockedDistances(recognizer, name, scans, runtime) for name in recognizer.channels}
    cohort = _cohort(scans, split)
    for blocks in distances.values():
        blocks.plan(split.probes, split.gallery)
        if "fused" in recognizer.fusions:
            blocks.plan(cohort, cohort)
        blocks.compute(shard)
    runtime.cache.trim()
    return distances


def fuse(
    recognizer: Recognizer, distances: dict[str, BlockedDistances], scans: StoredScans, split: Split
) -> dict[str, Tensor]:
    """The whole matrix [P, G] of each channel, and of each fusion."""
    subjects = [record.subject for record in scans.records]
    channels = {name: blocks.matrix(split.probes, split.gallery) for name, blocks in distances.items()}
    fused = {}
    if "fused" in recognizer.fusions:
        cohort = _cohort(scans, split)
        within_cohort = {name: blocks.matrix(cohort, cohort) for name, blocks in distances.items()}
        people = [subjects[row] for row in cohort]
        recognizer.fit_fusion(within_cohort, people, scans.summary.digest[cohort])
        judges = {name: blocks for name, blocks in distances.items() if blocks.channel.judges_scans}
        of_probes = {name: blocks.reliability(split.probes) for name, blocks in judges.items()}
        of_gallery = {name: blocks.reliability(split.gallery) for name, blocks in judges.items()}
        fused["fused"] = recognizer.weighted_sum(channels, of_probes, of_gallery)
        if columns := [split.gallery.index(cohort[place]) for place in recognizer.t_norm_cohort(people)]:
            fused["fused"] = t_normalize(fused["fused"], fused["fused"][:, columns])
    if "fused_paper" in recognizer.fusions:
        fused["fused_paper"] = fuse_paper(list(channels.values()), split.mask, numbered(subjects)[split.gallery])
    return channels | fused


def _cohort(scans: StoredScans, split: Split) -> list[int]:
    """The gallery scans whose impostor pairs put the channels on one scale."""
    return cohort_order(scans.summary, scans.by_key(split.gallery))[:COHORT_SCANS]


def run_job(job: Job, progress: bool = False) -> Run | None:
    """Do what is left of a job, and save the results in its folder. None: they were already there."""
    with job.locked(), job.recording_failure():
        if job.finished():
            return None
        job.begin()
        run = run_experiment(job.experiment, job.runtime(progress), job.folder)
        job.save(run)
        return run


def run_shard(job: Job, shard: Shard, progress: bool = False) -> None:
    """Leave a share of the blocks in the folder of a job that is claimed. `run_job` then merges them."""
    with job.recording_failure():
        if not job.finished():
            runtime = job.runtime(progress)
            job.experiment.method.load_networks(runtime.device)
            scans, split = load_scans(job.experiment, runtime, job.folder)
            recognizer = fit_recognizer(job.experiment.method, scans, split, runtime)
            compare_in_blocks(recognizer, scans, split, runtime, shard)
