"""Scans that were saved again are no probes, and scans that only look alike are."""

import numpy as np
import pytest
import torch

from facetorch.datasets import Auto
from facetorch.pipeline import evaluate
from facetorch.report.tables import closing_table
from tests.pipeline.toy import Centred, Heights, read_manifest, write_manifest, write_ply


def save(path, points, decimals):
    np.savetxt(path, points, ("v " if path.suffix == ".obj" else "") + " ".join([f"%.{decimals}f"] * 3))


def test_copies_in_any_format_are_left_out_and_counted(data, warm):
    points, rng = Auto().records(data)[0].read().points.double().numpy(), np.random.default_rng(0)
    copies = {
        "rounded.obj": (points, 2),
        "shuffled.xyz": (rng.permutation(points), 6),
        "metres.xyz": (rng.permutation(points) / 1000, 3),
        "z_up.obj": (points[:, [0, 2, 1]] * [1, -1, 1] / 10, 3),
    }
    rows = read_manifest(data)
    for name, (values, decimals) in copies.items():
        save(data / name, values, decimals)
    write_manifest(data, rows + [rows[0] | {"path": name, "role": "probe"} for name in copies])
    for _ in "computed", "from the cache":
        run = evaluate(data, Heights())
        assert (~run.scores.mask).nonzero().tolist() == [[row, 0] for row in range(6, 10)]
        assert run.metrics["scores"]["shape"]["all"]["probes"] == 6 and run.info["findings"]["copies"] == 4
    assert "copies" not in run.info["work"]["computed"]
    assert "Copies of other scans" in closing_table(run.metrics)
    assert f"a copy of {data / rows[0]['path']}" in run.scans[-1]["warning"]


@pytest.mark.parametrize(("noise_mm", "decimals"), [(0.05, 3), (0.3, 0)])
def test_frames_of_a_still_face_are_no_copies(data, warm, noise_mm, decimals):
    points, rows = Auto().records(data)[0].read().points.numpy(), read_manifest(data)
    for frame in range(2):
        save(
            data / f"{frame}.xyz",
            points + np.random.default_rng(frame).normal(0, [0, 0, noise_mm], points.shape),
            decimals,
        )
    write_manifest(data, [rows[0] | {"path": "0.xyz"}, rows[1] | {"path": "1.xyz"}, *rows[3:]])
    run = evaluate(data, Heights())
    assert run.scores.mask.all() and run.scores.channels["shape"].isfinite().all()
    assert "copies" not in run.info["findings"]


def test_training_scans_of_tested_people_are_flagged(data, warm):
    rows = read_manifest(data)
    write_ply(data / "again.ply", torch.flip(Auto().records(data)[4].read().points, [0]))
    rows[2]["role"] = "train"
    rows[6:] = [row | {"role": "train"} for row in rows[6:]]  # of somebody else
    write_manifest(data, [*rows, rows[4] | {"path": "again.ply", "role": "train"}])
    run = evaluate(data, Centred())
    assert (run.info["findings"]["trained_on_test_people"], run.info["findings"]["copies"]) == (1, 1)
    assert [at for at, row in enumerate(run.scans) if "its person is tested" in row["warning"]] == [2]
