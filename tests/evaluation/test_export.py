import csv
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_curve

from facetorch.cli.main import main
from facetorch.evaluation.run import Run
from facetorch.evaluation.signatures import read_signatures
from facetorch.metrics.settings import Reporting
from tests.evaluation.cases import gaussian


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """With strangers, failed pairs and masked pairs, exported in every format."""
    scores = gaussian(people=60, strangers=5, failed=0.01)
    scores.mask[::7, 3::5] = False
    out = tmp_path_factory.mktemp("run")
    Run(replace(scores, probe_paths=[f'/a, "b" & <c>/{row}.ply' for row in range(195)])).save(out, Reporting(rounds=0))
    for form in "bob", "bee", "pyeer":
        assert main(["export", str(out), "--format", form]) == 0
    return Run.load(out), out / "export"


def from_bob(folder):
    with (folder / "bob" / "shape.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    same = [row["probe_subject_id"] == row["bio_ref_subject_id"] for row in rows]
    return np.array(same), np.array([float(row["score"]) for row in rows]), [row["probe_template_id"] for row in rows]


def from_bee(folder):
    def matrix(name, letter, dtype):
        *header, data = (folder / "bee" / name).read_bytes().split(b"\n", 4)
        assert header == [b"D2", b"target.xml", b"query.xml", b"M%s 195 60 \x78\x56\x34\x12" % letter]
        return np.frombuffer(data, dtype)

    distances, mask = matrix("shape.mtx", b"F", "<f4"), matrix("pairs.mask", b"B", "u1")
    return mask[mask != 0] == 0xFF, -distances[mask != 0]


def from_pyeer(folder):
    genuine, impostor = (np.loadtxt(folder / "pyeer" / f"shape.{kind}.txt") for kind in ("genuine", "impostor"))
    return np.arange(len(genuine) + len(impostor)) < len(genuine), np.concatenate([genuine, impostor])


def split(same, similarity):
    """Impostor and genuine scores. A failed genuine pair is the worst of all."""
    return similarity[~same & ~np.isnan(similarity)], np.nan_to_num(similarity[same], nan=-1e9)


@pytest.mark.parametrize("read", [from_bob, from_bee, from_pyeer])
def test_scikit_learn_gets_our_rates_from_the_exported_files(run, read):
    ours = run[0].metrics["scores"]["shape"]["all"]
    impostor, genuine = split(*read(run[1])[:2])
    assert (len(genuine), len(impostor)) == (ours["genuine_pairs"], ours["impostor_pairs"])
    labels = [0] * len(impostor) + [1] * len(genuine)
    fpr, tpr, _ = roc_curve(labels, np.concatenate([impostor, genuine]), drop_intermediate=False)
    assert ours["vr_at_far_0.001"] == pytest.approx(tpr[fpr <= 0.001].max())
    assert ours["eer"] == pytest.approx(((fpr + 1 - tpr) / 2)[np.abs(fpr - 1 + tpr).argmin()])


def test_bob_measure_gets_our_rates_from_the_exported_file(run):
    bob = pytest.importorskip("bob.measure", reason="pip install --no-deps bob.measure h5py")
    ours = run[0].metrics["scores"]["shape"]["all"]
    same, similarity, probes = from_bob(run[1])
    negatives, positives = split(same, similarity)
    assert bob.eer(negatives, positives) == pytest.approx(ours["eer"])
    for far in 0.01, 0.001:
        point = ours["operating_points"][f"vr_at_far_{far}"]
        threshold = np.nextafter(-point["threshold"], np.inf)  # bob accepts the threshold itself
        assert bob.farfrr(negatives, positives, threshold) == pytest.approx((point["fmr"], point["fnmr"]))
        # bob's own threshold is the last impostor that it accepts, so it rejects genuine scores just beyond that one.
        own = bob.far_threshold(negatives, positives, far)
        between = ((threshold <= positives) & (positives < own)).mean()
        assert bob.farfrr(negatives, positives, own) == pytest.approx((point["fmr"], point["fnmr"] + between))

    searches = defaultdict(list)
    for at, probe in enumerate(probes):
        searches[probe].append(at)
    cmc = bob.cmc([split(same[rows], similarity[rows]) for rows in searches.values() if same[rows].any()])
    assert [ours[f"rank{k}"] for k in (1, 5, 10)] == pytest.approx(cmc[[0, 4, 9]])


def test_bob_measure_gets_our_open_set_rate():
    bob = pytest.importorskip("bob.measure", reason="pip install --no-deps bob.measure h5py")
    scores = gaussian(strangers=40, separation=3.5)
    ours = Run(scores).metrics["scores"]["shape"]["all"]
    point = ours["operating_points"]["fnir_at_fpir_0.1"]
    same = np.array(scores.probe_subjects)[:, None] == np.array(scores.gallery_subjects)
    rows = zip(-scores.channels["shape"].double().numpy(), same, strict=True)
    searches = [(row[~mate], row[mate] if mate.any() else None) for row, mate in rows]
    threshold = np.nextafter(-point["threshold"], np.inf)
    assert bob.false_alarm_rate(searches, threshold) == pytest.approx(point["fmr"]) == 0.1
    assert bob.detection_identification_rate(searches, threshold) == pytest.approx(1 - ours["fnir_at_fpir_0.1"])


def test_signature_sets_name_the_rows_and_columns(run):
    for name, paths in ("query.xml", run[0].scores.probe_paths), ("target.xml", run[0].scores.gallery_paths):
        assert read_signatures(run[1] / "bee" / name) == [[path] for path in paths]


def test_an_unknown_channel_is_refused(run, capsys):
    assert main(["export", str(run[1].parent), "--channel", "texture"]) == 1
    assert "it has shape" in capsys.readouterr().err
