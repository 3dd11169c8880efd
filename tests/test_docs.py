"""Runs the examples of the README and the docs, each page's in order, in a folder of a few synthetic scans.

Every Python block runs unless `<!-- not run -->` is on the line above it, and a shell block only with `<!-- run -->`.
A block whose first line is a comment that names a file, such as `# mine/rings.py`, is saved as that file.
"""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from facetorch.cli.main import main
from facetorch.datasets import Auto
from facetorch.normalize import normalize
from tests import study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^(?:<!-- (run|not run) -->\n+)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
MOST_PEOPLE = 6


def examples(page):
    """Each block's line, language and text."""
    text = page.read_text("utf-8")
    for block in BLOCK.finditer(text):
        mark, language, code = block.groups()
        if mark == "run" or (mark is None and (language == "python" or saved_as(code))):
            yield text.count("\n", 0, block.start(3)), language, code


def saved_as(code):
    found = re.match(r"# (\w[\w/]*\.(py|yaml))\n", code)
    return found and Path(found[1])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """What the examples take for granted: `study/`, `face.ply`, and few built-in people."""
    study.write_study(tmp_path / "study")
    shutil.copy(tmp_path / "study/ann/2.ply", tmp_path / "face.ply")
    everyone = Auto.synthetic_records  # not `Population`, whose faces calibrate a small gallery
    few = lambda self: everyone(self.model_copy(update={"people": min(self.people, MOST_PEOPLE)}))  # noqa: E731
    monkeypatch.setattr(Auto, "synthetic_records", few)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield tmp_path
    for path in tmp_path.rglob("*.py"):
        sys.modules.pop(path.stem, None)


def run_page(page):
    names = {"__name__": "__main__", "faces": normalize(study.scans()[:2])}
    for line, language, code in examples(page):
        if path := saved_as(code):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(code)
        elif language == "python":
            exec(compile("\n" * line + code, page, "exec"), names)  # a traceback shows the page's own lines
        else:
            for command, *arguments in filter(None, (shlex.split(text, comments=True) for text in code.splitlines())):
                assert command == "facetorch"
                assert main(arguments) == 0, arguments


OTHERS = [page for page in PAGES if any(examples(page)) and page.name != "add-a-method.md"]


@pytest.mark.parametrize("page", OTHERS, ids=lambda page: page.name)
def test_a_pages_examples_run(page, folder):
    run_page(page)


def test_the_guides_method_gets_the_cache_sweeps_and_report(folder):
    run_page(ROOT / "docs/guide/add-a-method.md")
    metrics = json.loads((folder / "runs/rings/metrics.json").read_text())
    assert metrics["scores"]["shape"]["all"]["rank1"] == 1
    assert (folder / "runs/rings/report.html").is_file()
    assert "have changed" not in (folder / "runs/rings/explain/index.html").read_text()
    jobs = [json.loads(path.read_text()) for path in folder.glob("runs/radii/*/metrics.json")]
    assert sorted(job["settings"]["method.radius_mm"] for job in jobs) == [30, 50]
    assert all(job["work"]["reused"]["faces"] == 6 for job in jobs)
    both = json.loads((folder / "runs/both/metrics.json").read_text())
    assert list(both["scores"]) == ["shape", "texture", "fused"]
    assert both["settings"]["method.weights.texture"] == 0.5


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text("utf-8"))
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", BLOCK.sub("", target.read_text("utf-8")), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
