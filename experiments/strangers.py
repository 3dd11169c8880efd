"""Measure the galleries' constants for the shipped descriptors, and write facetorch/assets/strangers.safetensors.

    python -m experiments.strangers RAP3DF dataset=rap3df --heads ICT-FaceKit

Simulated people give the directions that a shared scanner or defect moves embeddings along, and how strangers'
likeness depends on quality. Real people are more alike than simulated ones, so DATA gives its level, how that
depends on the turn of the head, and its tail.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.functional import normalize as unit

from experiments.rigs import DEFECTS, SCANNERS, Rig
from facetorch.assets import DESCRIPTOR_WEIGHTS, STRANGERS
from facetorch.cli.arguments import split_words
from facetorch.cli.config import load_config
from facetorch.datasets import Record
from facetorch.face import numbered
from facetorch.gallery.frontal import frontal_settings
from facetorch.gallery.strangers import Pairs, Scale, Strangers, Tail
from facetorch.gallery.templates import Embeddings, TemplateMaker, Templates, joined, merged, rows_of
from facetorch.methods.learned import LEARNED
from facetorch.pipeline import load_faces
from facetorch.storage.keys import file_key

CHANNELS = ("shape", "texture")
DIRECTIONS = 4
FROM_REAL_PEOPLE = ("mean", "mean_by_turn", "log_deviation", "log_deviation_by_turn")
# Merging scans spreads real strangers' likeness as about this power of the gain: 0.3 in the bulk, and 0.6 in the tail.
# Simulated strangers show no such effect.
SPREAD_BY_GAIN = 0.6
PEOPLE, TAKES = 16, 3  # in each group; only groups without a defect have more than one take
PLAIN_GROUPS, BUILT_IN_GROUPS = 12, 6

Group = tuple[Templates, Tensor]  # scans that share a rig, and their people


def simulated_groups(heads: Path | None) -> list[list[Record]]:
    plain = [Rig(scanner=SCANNERS[at % 3], heads=heads, turn_deg=(6, 20)[at % 2]) for at in range(PLAIN_GROUPS)]
    built_in = [Rig(scanner=SCANNERS[at % 3]) for at in range(BUILT_IN_GROUPS)]
    flawed = [
        Rig(scanner=scanner, defect=defect, heads=heads)
        for at, defect in enumerate(DEFECTS)
        for scanner in (SCANNERS[0], SCANNERS[1 + at % 2])
    ]
    groups = []
    for at, rig in enumerate(plain + built_in + flawed):
        first, takes = 10_000 + PEOPLE * at, TAKES if at < PLAIN_GROUPS else 1
        groups.append(rig.model_copy(update={"seed": 1000 + at}).records(range(first, first + PEOPLE), range(takes)))
    return groups


def directions(groups: Sequence[Group], name: str) -> Tensor:
    """The principal axes of the groups' mean embeddings."""
    means = torch.stack([unit(templates[name].vectors.float()).mean(0) for templates, _ in groups])
    return torch.linalg.svd(means, full_matrices=False).Vh[:DIRECTIONS].contiguous()


def without(group: Group, shared: dict[str, Tensor]) -> Group:
    def rest(part: Embeddings, axes: Tensor) -> Embeddings:
        vectors = part.vectors.float()
        return Embeddings.of(vectors - vectors @ axes.T @ axes, part.quality, part.gain, part.conditions)

    return {name: rest(part, shared[name]) for name, part in group[0].items()}, group[1]


def with_mergers(group: Group) -> Group:
    """Its scans, and a template of all the scans of each person who has several."""
    templates, people = group
    several = (people.bincount() > 1).nonzero()[:, 0]
    whole = [merged(rows_of(templates, (people == person).nonzero()[:, 0].tolist())) for person in several]
    return joined([templates, *whole]), torch.cat([people, several])


def impostors(group: Group, values: Tensor) -> Tensor:
    _, people = group
    return values[(people[:, None] != people).triu()]


def impostor_pairs(groups: Sequence[Group], name: str) -> Pairs:
    each = [[impostors(group, part) for part in Pairs.of(group[0][name], group[0][name])] for group in groups]
    table = torch.cat([torch.stack(parts) for parts in each], 1).double()
    return Pairs(*table[:, table[0].isfinite()])


def fitted(start: Scale, free: Sequence[str], pairs: Pairs) -> Scale:
    """`start`, with its `free` fields set by maximum likelihood."""

    def scale(values: Sequence[float]) -> Scale:
        return start.model_copy(update=dict(zip(free, map(float, values), strict=True)))

    def cost(values: Sequence[float]) -> float:
        return float((scale(values).distances(pairs).square() / 2 + scale(values).deviations(pairs).log()).mean())

    return scale(minimize(cost, [getattr(start, name) for name in free]).x)


def measure(groups: Sequence[Group], real: Group) -> tuple[Strangers, dict[str, Tensor]]:
    shared = {name: directions(groups, name) for name in CHANNELS}
    groups, real = [without(group, shared) for group in groups], without(real, shared)
    groups, scales = list(map(with_mergers, groups)), {}
    for name in CHANNELS:
        simulated = fitted(Scale(log_deviation=-2), list(Scale.model_fields), impostor_pairs(groups, name))
        simulated = simulated.model_copy(update={"log_deviation_by_gain": SPREAD_BY_GAIN})
        scales[name] = fitted(simulated, FROM_REAL_PEOPLE, impostor_pairs([real], name))
    pairs = {name: Pairs.of(part, part) for name, part in real[0].items()}
    both = torch.stack([impostors(real, scales[name].distances(pairs[name])) for name in CHANNELS])
    correlation = float(both[:, both.isfinite().all(0)].corrcoef()[0, 1])
    found = Strangers(weights=file_key(DESCRIPTOR_WEIGHTS), scales=scales, correlation=correlation, tails={})
    distances = found.distances(real[0], real[0], LEARNED.weights["texture"])
    tails = {name: Tail.of(impostors(real, distances[name])) for name in ("shape", "fused")}
    return found.model_copy(update={"tails": tails}), shared


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="+", metavar="DATA, key=value", help="textured scans of real people")
    parser.add_argument("--heads", type=Path, help="a clone of ICT-FaceKit (by default, the built-in heads)")
    parser.add_argument("--out", type=Path, default=STRANGERS)
    args = parser.parse_intermixed_args()
    [path], overrides = split_words(args.words, 1)
    config = load_config(["method=learned", *overrides])
    work, settings = config.start(), frontal_settings(config.normalize) or config.normalize
    maker = TemplateMaker(LEARNED, {}, work.device)

    def group(records: Sequence[Record]) -> Group:
        templates = maker.embed(load_faces(records, settings, work).faces)
        return templates, numbered([record.subject for record in records])

    found, shared = measure(list(map(group, simulated_groups(args.heads))), group(config.dataset.records(path)))
    args.out.write_bytes(safetensors.torch.save(shared, {"numbers": found.model_dump_json()}))
    print(json.dumps(found.model_dump(), indent=2))


if __name__ == "__main__":
    main()
