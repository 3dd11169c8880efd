"""Comparing a probe with everybody in a gallery, and deciding."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from facetorch.face import Faces, Features
from facetorch.gallery.database import BLOCK, Database, StoredScan, unpacked_groups
from facetorch.gallery.results import Basis, Candidate, Identification
from facetorch.gallery.strangers import Tail, strangers
from facetorch.gallery.templates import Templates, from_bytes
from facetorch.gallery.updating import Updater

NO_FEATURES = "there is nothing to compare in this face: too little of it was found, or the method needs texture"
SHAPE_DISAGREES = "the distance passes the threshold, but the shape by itself is not like enough"
# Texture can be copied, or alike for other reasons than the person, so the shape must pass by itself too. It may do so
# at these multiples of the error rate: for the one person whose texture is nearest, and for all the others together.
RATE_OF_NEAREST, RATE_OF_OTHERS = 1.5, 0.4
# In deviations, how far a probe's median distance may fall before that counts: as far as ordinary faces' do, and about
# the standard error of a median, which is the second number over the root of the number of people.
USUAL_SHIFT, CHANCE_SHIFT = 0.3, 1.5
LEAST_OTHERS, MOST_SHIFT = 3, 3.0  # or somebody who is enrolled under several names would be locked out

Distances = dict[str, Tensor]  # [P, people], or one probe's [people]: `Strangers.distances`, and perhaps `method`


class Query(NamedTuple):
    subject: str | None  # who is claimed; None to search among everybody
    rate: float  # the share of such queries by strangers that may name someone
    threshold: float | None  # in place of the one for that rate
    top: int  # candidates


@dataclass(eq=False)
class Block:
    """Some of a gallery's people, on the device."""

    subjects: Sequence[str]
    templates: Templates
    features: dict[str, Features]  # of each of their scans, for another method than the learned one
    owners: Tensor  # of those scans, as places in `subjects`
    searches: int = 0  # that have compared all of `features`


class Search:
    """One state of a gallery, in memory. Of an `earlier` one, it takes the blocks that have not changed."""

    def __init__(
        self, database: Database, updater: Updater, earlier: "Search | None" = None, learned_only: bool = False
    ) -> None:
        self.updater, self.maker = updater, updater.maker(database)
        self.recognizer = None if learned_only else updater.recognizer(database)
        self.own_tails = updater.own_tails(database)
        made_by = self.maker.key, self.recognizer and str(database.setting("fit"))
        kept = earlier._blocks if earlier else {}
        self._blocks: dict[Any, Block] = {}
        scans = defaultdict(list)
        for scan in database.enrolled if self.recognizer else ():
            scans[scan.person // BLOCK].append(scan)
        for number, checksum in database.blocks().items():
            name = number, checksum, made_by
            self._blocks[name] = kept.get(name) or self._load(database, number, scans[number])

    def _load(self, database: Database, number: int, scans: Sequence[StoredScan]) -> Block:
        device = self.updater.runtime.device
        people, subjects, contents = zip(*database.templates(number), strict=True)
        templates = {name: part.to(device) for name, part in from_bytes(contents).items()}
        features = _features(database, scans) if scans else {}
        places = {person: place for place, person in enumerate(people)}
        owners = torch.tensor([places[scan.person] for scan in scans], dtype=torch.int64, device="cpu")
        return Block(subjects, templates, features, owners)

    @cached_property
    def subjects(self) -> list[str]:
        return [subject for block in self._blocks.values() for subject in block.subjects]

    def distances(self, probes: Templates) -> Distances:
        """The learned distances to everybody."""
        weight = self.maker.texture_weight
        parts = [strangers().distances(probes, block.templates, weight) for block in self._blocks.values()]
        return {name: torch.cat([part[name] for part in parts], 1) for name in parts[0]}

    def method_distances(self, faces: Faces, subject: str | None) -> Distances:
        """If the gallery has another method: its fused distance to the nearest scan of everybody, or of `subject`."""
        if self.recognizer is None:
            return {}
        probes, parts = self.recognizer.describe(faces), []
        for block in self._blocks.values():
            if subject is None:
                block.searches += 1
                if block.searches == 2:  # a single one would not repay this
                    block.features = self.recognizer.prepare_gallery(block.features)
                features, owners = block.features, block.owners
            else:
                rows = [row for row, owner in enumerate(block.owners.tolist()) if block.subjects[owner] == subject]
                features, owners = {name: part[rows] for name, part in block.features.items()}, block.owners[rows]
            distances = self.recognizer.compare(probes, features)
            fused = self.recognizer.fuse(distances, probes, features).nan_to_num(math.inf)
            nearest = fused.new_full((len(faces), len(block.subjects)), math.inf)
            nearest.scatter_reduce_(1, owners.expand_as(fused), fused, "amin")
            parts.append(nearest.nan_to_num(math.nan, posinf=math.nan))
        return {"method": torch.cat(parts, 1)}

    def decide(self, found: Distances, query: Query) -> Identification:
        """From one probe's distances. A name needs both the distance and the shape by itself to pass."""
        distances = found["fused"]
        if "method" in found:  # it depends on who is enrolled, so it can take a person further away, but not nearer
            distances = distances.maximum((distances + found["method"]) / math.sqrt(2))
        places = distances.isfinite().nonzero()[:, 0]
        if query.subject is not None:
            places = places[places == self.subjects.index(query.subject)]
        if not len(places):
            return Identification(path="", status="failed", reason=NO_FEATURES)
        ranked = places[distances[places].topk(min(query.top, len(places)), largest=False).indices].tolist()
        candidates = tuple(
            Candidate(
                subject=self.subjects[place],
                distance=float(distances[place]),
                shape_distance=float(found["shape"][place]),
                method_distance=float(found["method"][place]) if "method" in found else None,
            )
            for place in ranked
        )

        nearest, has_texture = ranked[0], bool(found["texture"][ranked[0]].isfinite())
        tails, kind = strangers().tails | self.own_tails, "fused" if has_texture else "shape"
        basis: Basis = "given"
        if query.threshold is None:
            basis, share = "own" if kind in self.own_tails else "calibrated", query.rate / len(places)
            tails = {name: _tightened(tail, found[name], nearest) for name, tail in tails.items()}
            threshold = tails[kind].at(share)
        else:
            threshold, share = query.threshold, tails[kind].share(query.threshold)
        if has_texture and share < 1:
            is_pointed_at = nearest == places[found["texture"][places].nan_to_num(math.inf).argmin()]
            share *= RATE_OF_NEAREST * len(places) if is_pointed_at else RATE_OF_OTHERS
        shape_threshold = tails["shape"].at(share)
        is_near, shape_agrees = candidates[0].distance <= threshold, candidates[0].shape_distance <= shape_threshold
        return Identification(
            path="",
            subject=candidates[0].subject if is_near and shape_agrees else None,
            reason=SHAPE_DISAGREES if is_near and not shape_agrees else "",
            candidates=candidates,
            threshold=threshold,
            shape_threshold=shape_threshold if math.isfinite(shape_threshold) else None,
            threshold_basis=basis,
            error_rate=None if basis == "given" else query.rate,
            channels=("shape", "texture") if has_texture else ("shape",),
        )


def _features(database: Database, scans: Sequence[StoredScan]) -> dict[str, Features]:
    stored = [unpacked_groups(database.get("features", scan.id)) for scan in scans]
    return {name: Features.cat([Features(**each[name]) for each in stored]) for name in stored[0]}


def _tightened(tail: Tail, distances: Tensor, nearest: int) -> Tail:
    """Lower, if the probe is clearly nearer than a stranger to most of the other people. It is never raised.

    That happens when they all share something that the descriptors do not know to ignore.
    """
    others = torch.cat([distances[:nearest], distances[nearest + 1 :]])
    others = others[others.isfinite()]
    if len(others) < LEAST_OTHERS:
        return tail
    allowance = tail.deviation * (USUAL_SHIFT + CHANCE_SHIFT / math.sqrt(len(others)))
    shift = (tail.mean - others.quantile(0.5) - allowance).clamp(0, MOST_SHIFT)
    return Tail(mean=tail.mean - float(shift), deviation=tail.deviation)
