import pytest

from facetorch import Method
from facetorch.methods.gervei import TwoDPCA
from facetorch.methods.lattice import LATTICE
from facetorch.methods.mian import MIAN
from facetorch.report.names import method_name, run_names, title
from facetorch.storage.keys import flatten, plain
from tests.pipeline.toy import TOY


def info(method="mian", data="/d/frgc/manifest.csv", **settings):
    return {"data": data, "settings": {"method": method} | {k.replace("__", "."): v for k, v in settings.items()}}


@pytest.mark.parametrize(
    ("infos", "names"),
    [
        ([info(normalize="a"), info("icp", normalize="b")], ["mian", "icp"]),
        (
            [info(data="/d/a/scans"), info(data="/d/b/scans"), info(data="/d/c.csv")],
            ["mian, a/scans", "mian, b/scans", "mian, c"],
        ),
        ([info(), info("icp", degrade__noise_mm=2.0)], ["mian", "icp, added noise 2 mm"]),
        (
            [
                info(patches__count=50, match__best=50),
                info(patches__count=80, match__best=80),
                info("icp", patches__count=3),
            ],
            ["mian, patches a face 50", "mian, patches a face 80", "icp"],
        ),
        (
            [info(method__weights="/u/a/w.st"), info(method__weights="/u/b/w.st")],
            ["mian, weights a/w.st", "mian, weights b/w.st"],
        ),
        ([info(method__weights=None), info(method__weights="/u/a/w.st")], ["mian", "mian, weights w.st"]),
        ([info(device="cpu"), info(device="cuda")], ["mian (before)", "mian (after)"]),
        ([info(), info(), info()], ["mian (before)", "mian (after) (run 2)", "mian (after) (run 3)"]),
        ([{"matcher": "external", "data": "/s/arcface.npy"}, {}], ["arcface", "after"]),
    ],
)
def test_runs_are_named_by_what_sets_them_apart(infos, names):
    assert run_names(infos, ["before", "after_0123abcd", "after_89abcdef-012345"][: len(infos)]) == names


def test_a_run_from_python_has_its_methods_name():
    methods = MIAN, LATTICE, Method.of(TwoDPCA(bidirectional=True)), TOY
    names = [method_name({"settings": flatten(plain({"method": method}))}) for method in methods]
    assert names == ["mian", "lattice", "gervei_2d2pca", "Centred"]


def test_a_title_says_what_was_done_to_the_probes():
    degraded = info(degrade__noise_mm=0.0, degrade__occlude="mask", degrade__seed=3)
    assert title(degraded) == "mian on frgc, occlusion mask"
