import csv
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html import unescape
from html.parser import HTMLParser
from math import inf, nan

import numpy as np
import pytest
from PIL import Image

from facetorch.evaluation.run import Run
from facetorch.metrics.settings import Reporting
from tests.evaluation.cases import gaussian, scores_of, with_row_normalized

AWKWARD = '<b id="x">$\\frac{$ & 顔\udce9'


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    scores = gaussian(people=12, strangers=3, separation=1)
    scores = replace(
        scores,
        channels=dict(zip([AWKWARD[:-1], "fused_paper"], with_row_normalized(scores).channels.values(), strict=True)),
        probe_paths=[f"/{'long' * 40}/{AWKWARD}{row}" for row in range(45)],
        probe_columns={**scores.probe_columns, AWKWARD: [AWKWARD, "=1+1", "b"] * 15},
    )
    scans = [{"path": scores.probe_paths[0], "subject": AWKWARD, "status": "failed", "reason": f"cut short {AWKWARD}"}]
    info = {"data": AWKWARD, "synthetic": True, "settings": {"patches": {"count": 300}}, "versions": {"torch": "2.13"}}
    out = tmp_path_factory.mktemp("report")
    Run(scores, scans, {"match": 12.5}, info, Reporting(rounds=50)).save(out)
    return out


class Elements(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_the_page_is_one_offline_file_in_which_names_stay_text(out):
    page = Elements(out / "report.html")
    assert not {tag for tag, _ in page.tags} & {"b", "script", "link", "iframe"}
    links = [attrs[key] for _, attrs in page.tags for key in ("src", "href") if key in attrs]
    assert sum(link.startswith("data:image/png") for link in links) == 5
    assert {link[1:] for link in links if not link.startswith("data:")} == {a["id"] for _, a in page.tags if "id" in a}
    for words in f"cut short {AWKWARD[:-1]}", "synthetic", "Too few", "row by row", "patches.count300", "12.50", "2.13":
        assert words in page.text


def test_figures_are_saved_for_papers(out):
    for name in "cmc", "roc", "det", "distributions", "open_set":
        pdf = (out / "figures" / f"{name}.pdf").read_bytes()
        assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf
        with Image.open(out / "figures" / f"{name}.png") as image:
            assert np.ptp(np.asarray(image.convert("RGB")), axis=2).max() > 100  # something is drawn in colour


def test_the_table_is_saved_with_its_marks(out):
    with (out / "table.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    row = next(row for row in rows if row["channel"] == "fused_paper")
    entry = Run.load(out).metrics["scores"]["fused_paper"]["all"]
    assert [float(row[key]) for key in ("eer", "eer_low", "eer_high")] == [entry["eer"], *entry["intervals"]["eer"]]
    assert "vr_at_far_0.001" in row["unsupported"] and row["row_normalized"] == row["synthetic"] == "True"
    assert "'=1+1" in {row["group"] for row in rows}
    for name in "table.md", "table.tex":
        assert all(words in (out / name).read_text(encoding="utf-8") for words in ("Too few", "row by", "synthetic"))


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
@pytest.mark.parametrize(
    ("scores", "figures"),
    [
        (scores_of(np.full((2, 2), 1e20), "ab", "ab"), {"cmc", "roc", "det", "distributions"}),
        (scores_of([[-inf, inf], [nan, 3e38]], "ab", "ab"), {"cmc", "roc", "det", "distributions"}),
        (scores_of(np.full((2, 2), nan), "ab", "ab"), {"cmc"}),
        (scores_of([[1]], "a", "a"), {"cmc", "distributions"}),
        (scores_of([[1]], "a", "b", expression=["smile"]), set()),
    ],
    ids=["all tied", "infinite", "all failed", "one person", "only strangers"],
)
def test_degenerate_runs_get_a_report(out, tmp_path, scores, figures):
    shutil.copytree(out, tmp_path, dirs_exist_ok=True)  # an earlier run, with every figure
    Run(scores).save(tmp_path)
    assert {path.stem for path in (tmp_path / "figures").iterdir()} == figures
    assert not re.search(r"\bnan\b", Elements(tmp_path / "report.html").text, re.IGNORECASE)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the PATH")
def test_a_browser_shows_it_wide_and_narrow_without_overflow(out, tmp_path):
    probe = """<script>onload = () => document.title = [...document.querySelectorAll("iframe")].map(frame => {
        const page = frame.contentDocument;
        page.querySelectorAll("details").forEach(details => details.open = true);
        const shown = [...page.images].filter(image => image.naturalWidth && image.width > 250).length;
        return `${page.documentElement.scrollWidth - page.documentElement.clientWidth}:${shown}`;
    })</script>"""
    frames = "".join(
        f'<iframe width="{width}" src="{(out / "report.html").as_uri()}"></iframe>' for width in (1280, 360)
    )
    (tmp_path / "frames.html").write_text(probe + frames)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    shown = subprocess.run([*command, (tmp_path / "frames.html").as_uri()], capture_output=True, text=True, timeout=120)
    assert "<title>0:5,0:5</title>" in unescape(shown.stdout)
