from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from facetorch.datasets.record import Record
from facetorch.errors import FacetorchError
from facetorch.evaluation.protocols import AllAgainstAll, FirstAgainstRest, Gervei, Mian, OpenSet, Roles


def scan(name, expression="", role="", **columns):
    """The name's first letter is the subject."""
    return Record(f"/data/{name}.ply", name[0], None, role, expression, columns=columns)


def crowd(people=12, expressions=("smile", "neutral", "neutral", "neutral", "sad")):
    return [
        Record(f"/data/{person}/{take}.ply", f"{person:03}", None, expression=expression)
        for person in range(people)
        for take, expression in enumerate(expressions)
    ]


def names(records, indices):
    return [records[index].path.removeprefix("/data/").removesuffix(".ply") for index in indices]


def sides(protocol, records):
    split = protocol.split(records)
    return names(records, split.probes), names(records, split.gallery)


def people(records, indices):
    return {records[index].subject for index in indices}


def test_without_roles_the_first_neutral_scan_is_the_gallery_else_the_first():
    records = [scan("a1", "smile"), scan("b2", "sad"), scan("a2", "neutral"), scan("a3", "neutral"), scan("b1")]
    assert sides(Roles(), records) == (["a1", "a3", "b1"], ["b2", "a2"])
    assert sides(FirstAgainstRest(), records) == (["a2", "a3", "b1"], ["a1", "b2"])


def test_given_roles_stand_and_the_rest_are_filled_in():
    records = [
        *(scan("a1", "neutral"), scan("a2", role="gallery"), scan("a3", role="gallery")),
        *(scan("b1", "neutral", "probe"), scan("b2"), scan("c1", role="probe"), scan("d1", role="train")),
    ]
    assert sides(Roles(), records) == (["a1", "b1", "c1"], ["a2", "a3", "b2"])


@pytest.mark.parametrize("protocol", [Roles(), FirstAgainstRest(), AllAgainstAll(), OpenSet(), Mian(), Gervei()])
def test_training_scans_are_never_compared(protocol):
    records = [scan("t1", "neutral", "train"), scan("t2", "smile", "train"), *crowd()]
    split = protocol.split(records)
    assert split.train == [0, 1]
    assert min(split.probes + split.gallery) >= 2
    assert split.mask.shape == (len(split.probes), len(split.gallery))


def test_all_against_all_leaves_out_only_the_diagonal():
    split = AllAgainstAll().split(crowd(2))
    assert split.probes == split.gallery == list(range(10))
    assert torch.equal(split.mask, ~torch.eye(10, dtype=torch.bool))


def test_a_file_listed_twice_is_not_compared_with_itself():
    records = [scan("a1", role="gallery"), scan("b1", role="gallery"), scan("a1", role="probe")]
    assert Roles().split(records).mask.tolist() == [[False, True]]


def test_copies_do_not_count_and_unread_scans_are_not_copies():
    records = [scan(name) for name in ("a1", "b1", "a2", "b2")] + [scan(name, role="train") for name in ("t1", "t2")]
    split = Roles().split(records).without_copies(records, [7, None, 7, None, 7, 8])
    assert split.mask.tolist() == [[False, True], [True, True]]
    assert split.train == [5]


def test_mian_draws_the_papers_numbers():
    records = crowd(466)
    split = Mian().split(records)
    assert names(records, split.gallery) == [f"{person}/1" for person in range(466)]
    assert sorted(records[index].expression == "neutral" for index in split.probes) == [False] * 200 + [True] * 200
    assert not set(split.probes) & set(split.gallery)
    assert len(set(split.probes) & set(Mian(seed=1).split(records).probes)) < 130  # 86 are expected


def test_mian_enrols_everyone_and_skips_unlabelled_probes():
    records = [
        scan("a1", "neutral"),
        scan("a2", "neutral", "gallery"),
        scan("a3"),
        scan("b1", "sad"),
        scan("b2", "sad"),
    ]
    assert sides(Mian(), records) == (["a1", "b2"], ["a2", "b1"])


def test_gervei_probes_with_the_smile_and_ignores_turned_faces():
    records = [scan("a1", "neutral", pose="frontal"), scan("a2", "neutral", pose="up"), scan("a3", "laugh")]
    assert sides(Gervei(), [*records, scan("a4", "smile")]) == (["a4"], ["a1", "a3"])


def test_open_set_turns_people_into_strangers():
    records = crowd()
    split = OpenSet(stranger_share=0.25).split(records)
    assert len(split.gallery) == len(people(records, split.gallery)) == 9
    assert sorted(split.probes + split.gallery) == list(range(60))
    assert OpenSet(stranger_share=0.25, seed=1).split(records).gallery != split.gallery


def test_dev_and_test_share_nobody_whatever_the_seed():
    records = crowd() + [replace(record, path=record.path + "t", role="train") for record in crowd()]
    dev, test = Mian(people="dev", seed=1).split(records), AllAgainstAll(people="test", seed=2).split(records)
    tuned, held_out = people(records, dev.probes + dev.gallery + dev.train), people(records, test.gallery)
    assert len(tuned) == len(held_out) == 6
    assert not tuned & held_out
    assert people(records, Roles(people="test", people_seed=1).split(records).gallery) != held_out


@given(st.permutations(crowd()))
def test_random_choices_ignore_the_order_and_the_folder(shuffled):
    moved = [replace(record, path="/elsewhere" + record.path) for record in shuffled]
    mian = Mian(neutral_probes=5, non_neutral_probes=4, people="test", seed=3)
    assert mian.split(moved).hash(moved) == mian.split(crowd()).hash(crowd())
    assert people(moved, OpenSet().split(moved).gallery) == people(crowd(), OpenSet().split(crowd()).gallery)


def test_the_hash_covers_pairs_labels_and_training():
    records = crowd(3)
    split = Roles().split(records)
    hashes = [
        split.hash(records),
        FirstAgainstRest().split(records).hash(records),
        split.without_copies(records, [0, 0, *range(2, 15)]).hash(records),
        split.hash([replace(records[0], subject="other"), *records[1:]]),
        replace(split, train=[0]).hash(records),
    ]
    assert len(set(hashes)) == len(hashes)


@pytest.mark.parametrize(
    ("protocol", "records", "message"),
    [
        (Roles(), [scan("a1"), scan("b1")], "needs a second scan"),
        (Roles(), [scan("a1", role="probe")], "gallery is empty"),
        (Roles(), [scan("a1", role="train")], "role train"),
        (AllAgainstAll(), [scan("a1")], "no pair"),
        (Mian(), [scan("a1"), scan("a2")], "labels.csv"),
        (Gervei(), [scan("a1"), scan("a2")], "'smile'"),
        (OpenSet(), [scan("a1"), scan("a2")], "two people"),
        (Roles(people="test"), [scan("a1"), scan("a2")], "two people"),
    ],
)
def test_impossible_protocols_say_why(protocol, records, message):
    with pytest.raises(FacetorchError, match=message):
        protocol.split(records)
