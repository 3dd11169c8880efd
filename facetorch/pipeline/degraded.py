"""Putting degraded probes in the place of an evaluation's own."""

from dataclasses import replace

from facetorch.datasets import Record
from facetorch.degrade import degraded_record
from facetorch.evaluation.split import Split
from facetorch.pipeline.experiment import Experiment
from facetorch.pipeline.stored import StoredScans


def with_degraded_probes(experiment: Experiment, scans: StoredScans, split: Split) -> tuple[list[Record], Split]:
    """The records to load, and the split that indexes them.

    `scans` and `split` are of the originals, since only there can copies be told. A probe that failed as it is stays
    failed. One that is also a gallery or training scan gets a second record, so that it stays whole in that role.
    """
    records, probes, digests = list(scans.records), list(split.probes), list(split.digests)
    whole = {*split.gallery, *split.train}
    for place, row in enumerate(split.probes):
        if scans.rows[row]["status"] == "failed":
            continue
        record = degraded_record(records[row], experiment.degrade, experiment.normalize)
        if row in whole:
            probes[place] = len(records)
            records.append(record)
            digests.append(digests[row])
        else:
            records[row] = record
    return records, replace(split, probes=probes, digests=digests)
