import json
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from facetorch.cli.main import main
from facetorch.datasets import Auto
from facetorch.errors import FacetorchError
from facetorch.evaluation.bee import write_bee
from facetorch.evaluation.export import export
from facetorch.evaluation.external import evaluate_file
from facetorch.evaluation.run import Run
from facetorch.evaluation.score_files import read_score_file
from facetorch.metrics.settings import Reporting
from facetorch.report.tables import closing_table
from tests.evaluation.cases import gaussian

QUICK = Reporting(rounds=20)
BOB = "probe_subject_id,probe_template_id,bio_ref_subject_id,score\n"
# Every scan against every other. The probe b2 is nearest to a1.
WHOLE = np.array([[0, 1, 5, 2], [1, 0, 6, 7], [5, 6, 0, 3], [2, 7, 3, 0]]) + 0.5


@pytest.fixture
def manifest(tmp_path):
    (path := tmp_path / "manifest.csv").write_text("path,subject\na1.ply,a\na2.ply,a\nb1.ply,b\nb2.ply,b\n")
    return path


def test_exports_read_back_to_the_same_rates(tmp_path):
    scores = gaussian(people=15, strangers=3, gallery_each=2, failed=0.03)
    scores.mask[::4, ::3] = False
    expected = Run(scores, reporting=QUICK).metrics
    for form in "bob", "bee":
        export(scores, tmp_path, form, strangers=True)
    records = Auto().records(tmp_path / "scans.manifest.csv")
    for run in (
        evaluate_file(tmp_path / "shape.csv", reporting=QUICK),
        evaluate_file(tmp_path / "shape.mtx", records, mask=tmp_path / "pairs.mask", reporting=QUICK),
    ):
        assert run.metrics["scores"]["score"] == expected["scores"]["shape"]


def spreadsheet(path, values):
    rows = (";".join(str(value).replace(".", ",") for value in row) for row in values)
    path.write_text("\ufeff# scores\r\n" + "\r\n\r\n".join(rows), encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "write", "distance"),
    [
        ("m.npy", lambda path: np.save(path, WHOLE), True),
        ("m.npy", lambda path: np.save(path, np.asfortranarray(-WHOLE).astype(">f4")), False),
        ("m.npy", lambda path: np.save(path, WHOLE[1::2, ::2]), True),
        ("m.txt", lambda path: np.savetxt(path, WHOLE, "%8.2f"), True),
        ("m.csv", lambda path: np.savetxt(path, WHOLE, delimiter=","), True),
        ("M.CSV", lambda path: spreadsheet(path, WHOLE), True),
        ("m.mtx", lambda path: write_bee(path, torch.tensor(-WHOLE), distance=False), None),
    ],
)
def test_a_matrix_in_any_form_gets_the_protocols_pairs(manifest, name, write, distance):
    write(path := manifest.with_name(name))
    run = evaluate_file(path, Auto().records(manifest), distance=distance, reporting=QUICK)
    assert run.scores.channels["score"].tolist() == [[1.5, 6.5], [2.5, 3.5]]
    assert run.metrics["scores"]["score"]["all"]["rank1"] == 0.5


@pytest.mark.parametrize("text", ["#N/A,0.5\n1,2\n", "\t0,5\n1\t2\n", "# a, b\nNA  0,5\n 1 2\n", "nan|.5\r1|2"])
def test_a_matrix_may_start_with_a_failure(tmp_path, text):
    (tmp_path / "m.txt").write_text(text, newline="")
    np.testing.assert_array_equal(read_score_file(tmp_path / "m.txt").content, [[np.nan, 0.5], [1, 2]])


def test_doubles_are_not_rounded_into_ties(manifest):
    np.save(path := manifest.with_name("m.npy"), 1 + 1e-12 * (1 - np.eye(2)))
    assert evaluate_file(path, Auto().records(manifest), distance=True).metrics["scores"]["score"]["all"]["rank1"] == 1


def test_a_copy_is_not_compared_and_a_scan_without_scores_has_failed(manifest):
    for name, content in {"a1": b"same", "a2": b"same", "b1": b"else"}.items():
        manifest.with_name(f"{name}.ply").write_bytes(content)
    np.save(path := manifest.with_name("m.npy"), [[0, 1], [np.nan, np.nan]])
    run = evaluate_file(path, Auto().records(manifest), distance=True, reporting=QUICK)
    assert run.scores.mask.tolist() == [[False, True], [True, True]]
    assert run.metrics["failures"]["acquire"] == {"failed": 1, "scans": 2, "rate": 0.5}


def test_bobs_csv_as_people_save_it(tmp_path):
    header = BOB.title().replace(",", ";").replace("_", " ")
    text = "My scores\n\n" + header + "007;p;007;0,9\n007;p;007;0,1\n007;p;7;0,5\n\n7;q;7;NaN\n"
    (path := tmp_path / "scores.csv").write_text(text, encoding="utf-8-sig")
    run = evaluate_file(path, reporting=QUICK)
    assert run.scores.gallery_subjects == ("007", "007", "7")
    assert run.scores.mask.tolist() == [[True, True, True], [False, False, True]]
    assert run.metrics["scores"]["score"]["all"]["rank1"] == 0.5


def test_an_archive_needs_only_matrices_and_subjects(tmp_path):
    np.savez(path := tmp_path / "mine.npz", icp=np.eye(2, dtype=int), probe_subjects=[1, 2], gallery_subjects=[1, 2])
    assert evaluate_file(path, distance=False).metrics["scores"]["icp"]["all"]["rank1"] == 1
    assert "worse than chance" in evaluate_file(path).metrics["notes"][0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.csv", b"", "holds no scores"),
        ("m.csv", b"1,2\n3\n", "line 2 has 1 scores"),
        ("m.csv", b"a1,b1\n1,2\n", "line 1: 'a1' is not a number"),
        ("m.csv", b"1,2,3\n4,5,6\n", "is 2 x 3, but must be the protocol's 2 probes x 2 gallery"),
        ("m.csv", b"\xff\xfe1\x00", "not UTF-8"),
        ("m.csv", b"probe_subject_id,score\n", "such as 'probe_subject_id,probe_template_id"),
        ("m.csv", BOB.encode() + b"a,p,a\n", "line 2 has 3 cells"),
        ("m.csv", BOB.encode() + b"a,p,a,1\nTotal,,,1\n", "line 3: the bio_ref_subject_id is empty"),
        ("m.csv", b"1,2\n#DIV/0!,4\n", "line 2: '#DIV/0!' is not a number"),
        ("m.csv", BOB.encode() + b"a,p,a,1\n", "takes no DATA"),
        ("m.csv", b"bio_ref_template_id," + BOB.encode() + b"g,a,p,a,1\n" * 2, "repeat a pair"),
        ("m.npy", b"\x93NUMPY\x01\x00\x40\x00{'descr':'<f4','fortran_order':False,'shape':(999999,999999)}   ", "size"),
        ("m.npz", b"PK", "damaged"),
    ],
)
def test_a_bad_file_is_refused_by_name(manifest, name, content, message):
    (path := manifest.with_name(name)).write_bytes(content)
    with pytest.raises(FacetorchError, match=f"{name}: .*{message}"):
        evaluate_file(path, Auto().records(manifest), distance=True)


@given(st.sampled_from(["", BOB]), st.text('12.,;\t "#ae\n\r\0', max_size=30))
def test_any_text_is_read_or_refused(tmp_path_factory, header, text):
    (path := tmp_path_factory.getbasetemp() / "fuzz.csv").write_text(header + text, newline="")
    with suppress(FacetorchError):
        content = read_score_file(path).content
        assert getattr(content, "mask", content).ndim == 2


def test_the_command_applies_a_protocol_and_keeps_other_results(manifest, capsys):
    np.save(matrix := manifest.with_name("m.npy"), WHOLE)
    out, again = manifest.with_name("out"), manifest.with_name("again")
    command = ["score", str(matrix), str(manifest), "protocol=all_against_all", "--out", str(out)]
    for extra, message in ([], "--distance"), (["--distance", "method=mian"], "only dataset, protocol"):
        assert main(command + extra) == 1 and message in capsys.readouterr().err
    assert main([*command, "--distance"]) == 0 and "75.0" in capsys.readouterr().out
    assert main([*command, "--similarity"]) == 1 and "holds other results" in capsys.readouterr().err

    assert main(["score", str(out), "reporting.by=[subject]", "--out", str(again)]) == 0
    first, second = (json.loads((folder / "metrics.json").read_text()) for folder in (out, again))
    assert (second["scores"], second["protocol_hash"]) == (first["scores"], first["protocol_hash"])
    assert [entry["rank1"] for entry in second["breakdowns"]["subject"]["score"].values()] == [1, 0.5]


def test_names_that_look_like_formulas_come_back_from_exports(tmp_path):
    scores = gaussian(people=4)
    sides = "probe_subjects", "gallery_subjects"
    scores = replace(scores, **{side: [f"={name}" for name in getattr(scores, side)] for side in sides})
    for form in "bob", "bee":
        export(scores, tmp_path, form)
    records = Auto().records(tmp_path / "scans.manifest.csv")
    for run in evaluate_file(tmp_path / "shape.csv"), evaluate_file(tmp_path / "shape.mtx", records):
        for side in sides:
            assert list(getattr(run.scores, side)) == getattr(scores, side)


def test_a_breakdown_is_named_as_its_header_is_typed(tmp_path):
    (tmp_path / "m.csv").write_text("path,subject,Site Name\na1,a,x\na2,a,x\nb1,b,y\nb2,b,y\n")
    np.save(tmp_path / "s.npy", WHOLE)
    records, reporting = Auto().records(tmp_path / "m.csv"), Reporting(rounds=0, by=("Site Name",))
    run = evaluate_file(tmp_path / "s.npy", records, distance=True, reporting=reporting)
    assert list(run.metrics["breakdowns"]["site_name"]["score"]) == ["x", "y"]


def test_a_run_of_nothing_but_copies_says_why_it_has_no_rates(tmp_path):
    (tmp_path / "a").mkdir()
    for name in "1.ply", "2.ply":
        (tmp_path / "a" / name).write_text("the same")
    np.save(tmp_path / "s.npy", WHOLE[:2, :2])
    run = evaluate_file(tmp_path / "s.npy", Auto().records(tmp_path), distance=True, reporting=QUICK)
    assert "no probe has a mate in the gallery, other than itself or a copy" in closing_table(run.metrics)


def test_a_missing_score_file_is_named(tmp_path):
    with pytest.raises(FacetorchError, match=r"gone\.npy: No such file"):
        read_score_file(tmp_path / "gone.npy")


PAIRS = "Ann Lee,1,Ann Lee,9\nAnn Lee,1,Sum,1\nSum,2,Ann Lee,2\nSum,2,Sum,8\n"


@pytest.mark.parametrize(
    "row", ["Total,4,4,20", "Total,Total,Total,20", ",,Grand total,20", "Mean,-,-,5", "Sum,Total,Sum,9"]
)
def test_a_row_of_totals_is_nobody(tmp_path, row):
    (tmp_path / "scores.csv").write_text(BOB + PAIRS + row)
    with pytest.raises(FacetorchError, match="row of totals"):
        evaluate_file(tmp_path / "scores.csv")


def test_a_manifest_s_row_of_totals_is_nobody(manifest):
    manifest.write_text(manifest.read_text() + "Total,4\n")
    with pytest.raises(FacetorchError, match=r"line 6.*row of totals"):
        Auto().records(manifest)


@pytest.mark.parametrize("space", ["\u00a0", "  ", " \u200b"])
def test_no_kind_of_space_splits_a_person(tmp_path, space):
    (tmp_path / "scores.csv").write_text(BOB + PAIRS.replace(" ", space, 2), encoding="utf-8")
    np.savez(
        tmp_path / "scores.npz",
        d=1 - np.eye(2),
        probe_subjects=[f"Ann{space}Lee", "b"],
        gallery_subjects=["Ann Lee", "b"],
    )
    for name, channel in ("scores.csv", "score"), ("scores.npz", "d"):
        rates = evaluate_file(tmp_path / name, reporting=QUICK).metrics["scores"][channel]["all"]
        assert (rates["people"], rates["genuine_pairs"], rates["rank1"]) == (2, 2, 1)
    for name in "Ann Lee", f"Ann{space}Lee":
        (tmp_path / "people" / name).mkdir(parents=True)
        (tmp_path / "people" / name / "scan.ply").write_text("ply")
    assert [record.subject for record in Auto().records(tmp_path / "people")] == ["Ann Lee"] * 2
