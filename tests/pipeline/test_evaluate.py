import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest
import torch

from facetorch import FacetorchError
from facetorch.datasets import Auto, Record
from facetorch.errors import ScanError
from facetorch.evaluation.protocols import AllAgainstAll
from facetorch.metrics.settings import Reporting
from facetorch.normalize import normalize
from facetorch.pipeline import Cache, blocks, evaluate, face_batches, faces, load_faces
from tests.pipeline import toy
from tests.pipeline.toy import TOY, Heights, Shades, Uphill, assert_same_scores, computed

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(scope="module")
def plain_faces(people):
    return normalize([record.read() for record in Auto().records(people)])


def direct(channel, probes, gallery):
    return channel.compare(channel.describe(probes, {}), channel.describe(gallery, {}))


@pytest.mark.parametrize("channel", [Heights(), Uphill()])
@pytest.mark.parametrize("tile_bytes, held_bytes", [(1 << 30, 1 << 30), (4000, 1 << 30), (4000, 12_000), (1, 1)])
def test_blocks_add_up_to_the_whole_matrix(
    people, warm, plain_faces, device, monkeypatch, channel, tile_bytes, held_bytes
):
    monkeypatch.setitem(blocks.TILE_BYTES, device.type, tile_bytes)
    monkeypatch.setattr(blocks, "memory_for_features", lambda device: held_bytes)
    run = evaluate(people, channel, protocol=AllAgainstAll(), device=device)
    tolerance = CLOSE if device.type == "cpu" else {"rtol": 1e-2, "atol": 1e-2}
    torch.testing.assert_close(run.scores.channels["shape"], direct(channel, plain_faces, plain_faces), **tolerance)
    tiles = {1 << 30: 1, 4000: 5, 1: 9}[tile_bytes]  # a face's features take 1,765 bytes
    assert computed(run)["scores"] == (tiles * (tiles + 1) // 2 if channel.symmetric else tiles**2)
    assert (computed(run)["features"] == 9 + 1) == (held_bytes == 1 << 30)  # one more, to measure its size
    assert run.scores.mask.equal(~torch.eye(9, dtype=torch.bool)) and run.info["device"] == str(device)


def test_running_out_of_device_memory_shrinks_the_work(people, warm, plain_faces):
    class Cramped(Heights):
        def describe(self, faces, fitted):
            if len(faces) > 2:
                raise torch.OutOfMemoryError
            return super().describe(faces, fitted)

        def compare(self, probes, gallery):
            if len(probes) > 3:
                raise torch.OutOfMemoryError
            return super().compare(probes, gallery)

    run = evaluate(people, Cramped(), protocol=AllAgainstAll(), device="cpu")
    torch.testing.assert_close(run.scores.channels["shape"], direct(Heights(), plain_faces, plain_faces), **CLOSE)


def test_uncached_and_shuffled_runs_give_the_same_scores(people, reference, monkeypatch):
    monkeypatch.setitem(faces.BATCH_SCANS, "cpu", 2)
    run = evaluate(Auto().records(people)[::-1], TOY, cache=Cache(dir=None))
    assert not Cache().dir.exists() and run.info["protocol_hash"] == reference.info["protocol_hash"]
    for name, matrix in run.scores.channels.items():
        torch.testing.assert_close(matrix.flip(0, 1), reference.scores.channels[name], **CLOSE)


def test_fused_is_the_sum_of_z_scores_from_the_gallery(plain_faces, reference):
    gallery, probes = plain_faces[::3], plain_faces[[1, 2, 4, 5, 7, 8]]
    expected = 0
    for channel in Heights(), Shades():
        impostors = direct(channel, gallery, gallery)[~torch.eye(3, dtype=torch.bool)]
        expected += (direct(channel, probes, gallery) - impostors.mean()) / impostors.std(correction=0)
    torch.testing.assert_close(reference.scores.channels["fused"], expected / 2**0.5, rtol=1e-2, atol=1e-2)
    assert list(reference.scores.channels) == ["shape", "texture", "fused", "fused_paper"]
    assert not reference.info["fitted_on_test_data"] and not reference.info["synthetic"]


def test_a_large_gallery_has_a_bounded_cohort_chosen_by_content(people, warm, monkeypatch):
    for module in "blocks", "evaluate":
        monkeypatch.setattr(import_module(f"facetorch.pipeline.{module}"), "COHORT_SCANS", 5)
    records = Auto().records(people)
    run, reverse = (evaluate(order, TOY, protocol=AllAgainstAll()) for order in (records, records[::-1]))
    assert computed(run)["scores"] == 2 * 3 and computed(reverse) == {}  # the cohort's block is one of the matrix's
    assert run.scores.channels["fused"].equal(reverse.scores.channels["fused"].flip(0, 1))
    assert run.info["fitted_on_test_data"] and "test data" in run.info["notes"][0]


def test_a_gallery_of_one_fuses_on_shape(people, warm):
    run = evaluate(Auto().records(people)[:3], TOY)
    assert run.scores.channels["fused"].equal(run.scores.channels["shape"]) and "one person" in run.info["notes"][0]
    assert run.metrics["scores"]["fused_paper"]["all"]["rank1"] == 1


def test_bad_scans_are_listed_and_count_as_misses(data, warm, reference):
    (data / "00.ply").write_bytes((data / "00.ply").read_bytes()[:5000])  # in the gallery
    (data / "11.ply").write_bytes(b"junk")
    toy.write_ply(data / "12.ply", torch.cartesian_prod(torch.arange(200.0), torch.arange(200.0), torch.zeros(1)))
    run = evaluate(data, TOY)
    reasons = [row["reason"] for row in run.scans]
    assert [row["status"] for row in run.scans] == ["failed" if reason else "ok" for reason in reasons]
    assert (
        "00.ply" in reasons[0] and "11.ply" in reasons[4] and "no face" in reasons[5] and sum(map(bool, reasons)) == 3
    )
    failed = torch.tensor([False, False, True, True, False, False])[:, None] | torch.tensor([True, False, False])
    assert all(matrix.isnan().equal(failed) for matrix in run.scores.channels.values())
    rates = run.metrics["scores"]["shape"]["all"]
    assert rates["probes"] == 6 and rates["rank1"] <= 2 / 6
    assert computed(evaluate(data, TOY)) == {}


def test_a_gallery_in_which_every_scan_failed_gives_misses_and_says_why(data, warm):
    for person in "012":
        (data / f"{person}0.ply").write_bytes(b"")
    run = evaluate(data, TOY)
    assert run.metrics["scores"]["fused"]["all"]["rank1"] == 0 and "empty" in run.info["notes"][0]


def test_scans_without_texture_run_on_shape(data, warm):
    records = Auto().records(data)[:2]
    for record in records:
        toy.write_ply(data / record.path, record.read().points)
    assert list(evaluate(records, TOY).scores.channels) == ["shape"]
    mixed = evaluate(data, TOY).scores.channels
    assert mixed["texture"][0].isnan().all() and mixed["fused"].isfinite().all()
    with pytest.raises(FacetorchError, match="Shades needs texture"):
        evaluate(records, Shades())


def test_a_copy_of_a_scan_is_not_compared_with_it(data, warm):
    shutil.copy(data / "00.ply", data / "01.ply")
    assert (~evaluate(data, TOY).scores.mask).nonzero().tolist() == [[0, 0]]


@pytest.mark.parametrize("error", [OSError("Stale file handle"), ScanError("timed out"), MemoryError()])
def test_a_failure_to_read_is_not_kept(people, reference, tmp_path, monkeypatch, no_report, error):
    records, read = Auto().records(people)[:2], Record.read

    def flaky(record):
        if record.role == "probe":
            raise error
        return read(record)

    with monkeypatch.context() as patch:
        patch.setattr(Record, "read", flaky)
        assert evaluate(records, Heights(), out=tmp_path / "out").scans[1]["status"] == "failed"
    run = evaluate(records, Heights(), out=tmp_path / "out")
    assert computed(run)["faces"] == 1 and run.scores.channels["shape"].isfinite().all()


def test_a_scan_that_changes_while_it_is_read_is_not_kept(data, monkeypatch):
    read = Record.read
    monkeypatch.setattr(Record, "read", lambda record: (shutil.copy(data / "10.ply", record.path), read(record))[1])
    assert "changed during the run" in load_faces(Auto().records(data)[:1]).rows[0]["reason"]
    assert not any(entry.stage == "faces" for entry in Cache().open().entries())


def test_damaged_entries_are_computed_again(people, warm, reference):
    for entry in warm.entries():
        content = bytearray(entry.path.read_bytes())
        content[-6] ^= 0x40
        entry.path.write_bytes(content)
    run = evaluate(people, TOY)
    assert computed(run) == computed(reference) and computed(evaluate(people, TOY)) == {}
    assert_same_scores(run, reference)


def test_the_next_batch_is_read_while_this_one_is_normalised(people, monkeypatch):
    monkeypatch.setitem(faces.BATCH_SCANS, "cpu", 1)
    records, read = Auto().records(people)[:4], Record.read
    begun = {record.path: threading.Event() for record in records}
    monkeypatch.setattr(Record, "read", lambda record: (begun[record.path].set(), read(record))[1])

    def watched(*arguments):
        assert begun[records[1].path].wait(30)
        return normalize(*arguments)

    monkeypatch.setattr(faces, "normalize", watched)
    batches = face_batches(records, runtime=faces.Execution(device="cpu").start())
    assert next(batches).indices == [0] and not begun[records[2].path].is_set()
    assert [batch.indices for batch in batches] == [[1], [2], [3]]


def test_threads_change_neither_the_scores_nor_torchs_settings(people, reference):
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        loaded = load_faces(Auto().records(people), runtime=faces.Runtime(torch.device("cpu")))
        with ThreadPoolExecutor(1) as later:
            assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2
    finally:
        torch.set_num_threads(before)
    shape = direct(Heights(), loaded.faces[[1, 2, 4, 5, 7, 8]], loaded.faces[::3])
    torch.testing.assert_close(shape, reference.scores.channels["shape"], rtol=1e-2, atol=1e-2)


def test_jobs_that_share_a_cache_do_each_thing_once(people, reference, monkeypatch):
    for kind in faces.BATCH_SCANS:
        monkeypatch.setitem(faces.BATCH_SCANS, kind, 2)
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda _: evaluate(people, TOY), range(2)))
    total = Counter(computed(runs[0])) + Counter(computed(runs[1]))
    assert all(total[stage] == computed(reference)[stage] for stage in ("faces", "fit", "scores"))
    assert_same_scores(*runs)


def test_mistakes_are_named(people, warm):
    class Flat(Heights):
        def compare(self, probes, gallery):
            return super().compare(probes, gallery).flatten()

    with pytest.raises(FacetorchError, match=r"Flat\.compare must return"):
        evaluate(people, Flat())
    with pytest.raises(FacetorchError, match="no column 'hat'"):
        evaluate(people, Heights(fault="raise"), reporting=Reporting(by=("hat",)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "lattice"}, "method must be Method or Channel, not 'lattice'"),
        ({"normalize": "template"}, "normalize must be Normalize"),
        ({"protocol": "mian"}, "protocol must be Protocol"),
        ({"cache": "folder"}, "cache must be Cache"),
        ({"data": ["a.ply", "b.ply"]}, "Record"),
        ({"data": []}, "one or more Records"),
    ],
)
def test_the_command_lines_words_are_refused_clearly(arguments, message):
    with pytest.raises(FacetorchError, match=message):
        evaluate(**arguments)
