"""Each database, as a miniature in its own layout, from files to rates."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from facetorch.cli.main import main
from facetorch.datasets import Auto, Bosphorus, Bu3dfe, Casia, Frgc, Gavab, Rap3df, Texas
from facetorch.errors import FacetorchError
from facetorch.evaluation.protocols import Roles
from tests.datasets.test_folders import touch
from tests.io import writers
from tests.protocols.test_signatures import mask_file, signature_set

PEOPLE = range(3)


@cache
def face(person, take):
    """A coarse synthetic scan about its nose tip, put back on the scanner's grid."""
    record = Auto(people=3, expressions=[], resolution=160, holes=0, spikes=0, turn_deg=5).records(None)[
        3 * person + take
    ]
    scan, nose = record.read(), [float(record.columns[f"nose_true_{axis}"]) for axis in "xyz"]
    points = scan.points.numpy()
    rays = points[:, 1::-1] / points[:, 2:] * (1, -1)
    rows, columns = np.rint((rays - rays.min(0)) / np.diff(np.unique(rays[:, 0])).max()).astype(int).T
    grid = np.full((rows.max() + 1, columns.max() + 1, 3), np.nan)
    colors = np.zeros(grid.shape, np.uint8)
    grid[rows, columns], colors[rows, columns] = points - nose, 255 * scan.colors.numpy()
    grid[np.linalg.norm(grid, axis=2) > 125] = np.nan
    return writers.Grid(grid, colors)


def frgc(root):
    names = []
    for person in PEOPLE:
        for take, session in enumerate(["Fall2003range", "Spring2004range", "Spring2004range"]):
            names.append(f"0420{person}d{98 + 2 * take}")
            writers.write_abs(root / "nd1" / session, names[-1], face(person, take))
    writers.write_abs(root / "nd1/Spring2003range", "04300d10", replace(face(0, 0).moved(1.1 * np.eye(3)), colors=None))
    labels = "".join(f"{name},{'smile' if name.endswith('102') else 'neutral'}\n" for name in names)
    (root / "labels.csv").write_text("path,expression\n" + labels)
    bee = root / "BEE_DIST/FRGC2.0"
    touch(bee, "signature_sets/experiments/README", "Experiment3/output/README")
    (bee / "signature_sets/experiments/FRGC_Exp_2.0.3_Target.xml").write_text(signature_set(names))
    across = ["".join("." if t % 3 or not q % 3 else "x="[q // 3 == t // 3] for t in range(9)) for q in range(9)]
    (bee / "Experiment3/output/maskIII.mtx").write_bytes(mask_file(across))


def gavab(root):
    for person in PEOPLE:
        for take, name in enumerate(["frontal1", "abajo", "sonrisa"]):
            writers.write_vrml1(root, f"cara{person + 9}_{name}", face(person, take))


def bosphorus(root):
    for person in PEOPLE:
        for take, name in enumerate(["N_N_0", "E_HAPPY_0"]):
            writers.write_bnt(root / f"bs00{person}", f"bs00{person}_{name}", face(person, take))


def bu3dfe(root):
    for person in PEOPLE:
        for take, name in enumerate(["NE00", "AN01"]):
            writers.write_vrml2(root / f"F000{person}", f"F000{person}_{name}WH_F3D", face(person, take), textured=True)


def casia(root):
    for person in PEOPLE:
        for take in range(2):
            writers.write_vrml2(root / f"00{person}", f"00{person}-00{take + 1}", face(person, take))


def texas(root):
    for person in PEOPLE:
        for take in range(2):
            grid, name = face(person, take), f"Clean_00{person}{take}_00{person}_20050913115022"
            grid = replace(
                grid, points=np.where(np.linalg.norm(grid.points, axis=2)[..., None] < 90, grid.points, np.nan)
            )
            writers.write_range(root / "PreprocessedImages", name, grid, 0.32, 0.32, np.uint8)


def rap3df(root):
    for person in PEOPLE:
        writers.write_rap3df(root / f"rap3df_data/P{person}", "", face(person, 0))
        writers.write_rap3df(root / f"rap3df_data/P{person}/tests", "AB1", face(person, 1))


def rap3df_2(root):
    index = {"_faces": [f"P{person}" for person in PEOPLE]}
    for person in PEOPLE:
        index[f"P{person}"] = {"demography": {"weight": "70"}, "down": None}
        for take, pose in enumerate(["front", "burned"]):
            path = writers.write_rap3df(root / f"P{person}", f"X{9 - take}", face(person, take), part=2)
            index[f"P{person}"][pose] = [{"depth_data_with_bg": f"rap3df_data_02/P{person}/{path.name}"}]
    (root / "database.json").write_text(json.dumps(index, sort_keys=True))


@pytest.fixture(scope="module")
def miniature(tmp_path_factory):
    @cache
    def make(layout):
        layout(root := tmp_path_factory.mktemp(layout.__name__))
        return root

    return make


@pytest.mark.parametrize(
    ("layout", "protocol", "shape", "pairs"),
    [
        (frgc, "mian", (6, 3), 18),
        (frgc, "frgc_roc3", (9, 9), 18),
        (gavab, "gervei", (3, 3), 9),
        (bosphorus, "roles", (3, 3), 9),
        (bu3dfe, "all_against_all", (6, 6), 30),
        (casia, "first_against_rest", (3, 3), 9),
        (texas, "roles", (3, 3), 9),
        (rap3df, "open_set", (5, 1), 5),
        (rap3df_2, "roles", (3, 3), 9),
    ],
)
def test_from_files_to_rates(tmp_path, miniature, layout, protocol, shape, pairs):
    dataset = layout.__name__.removesuffix("_2")
    settings = [
        f"dataset={dataset}",
        f"protocol={protocol}",
        "patches.samples=12",
    ]
    assert not main(["evaluate", str(miniature(layout)), "--out", str(tmp_path / "run"), *settings])
    scores, saved = (
        json.loads((tmp_path / "run/metrics.json").read_text())["scores"],
        np.load(tmp_path / "run/scores.npz"),
    )
    assert (saved["mask"].shape, saved["mask"].sum()) == (shape, pairs)
    assert np.isfinite(saved["shape"][saved["mask"]]).all()
    assert scores["shape"]["all"]["rank1"] == 1
    assert ("texture" in scores) == (layout is not gavab)


NAMED = {
    Frgc(): {
        "Spring2003range/04201d08.abs.gz": ("04201", "train", "", {"session": "spring2003"}),
        "Fall2003range/04201d98.abs": ("04201", "gallery", "", {"session": "fall2003"}),
        "Fall2003range/04201d100.ABS.GZ": ("04201", "probe", "", {"session": "fall2003"}),
    },
    Gavab(): {
        "cara2_frontal1.wrl": ("cara2", "gallery", "neutral", {"pose": "frontal"}),
        "Cara2_Abajo.WRL": ("cara2", "probe", "neutral", {"pose": "down"}),
        "cara2_risa.wrl": ("cara2", "probe", "laugh", {"pose": "frontal"}),
        "cara10_sonrisa.wrl": ("cara10", "gallery", "smile", {"pose": "frontal"}),
    },
    Bosphorus(): {
        "bs000_N_N_0.bnt": ("bs000", "gallery", "neutral", {"variation": "N", "pose": "frontal"}),
        "bs000_E_FEAR_0.bnt": ("bs000", "probe", "fear", {"variation": "E", "pose": "frontal"}),
        "bs000_LFAU_12LW_1.bnt": ("bs000", "probe", "action unit", {"variation": "LFAU", "pose": "frontal"}),
        "bs000_YR_R45_0.bnt": ("bs000", "probe", "", {"variation": "YR", "pose": "yr_r45"}),
    },
    Bu3dfe(surface="RAW"): {
        "M0001_NE00AE_RAW.wrl": ("M0001", "gallery", "neutral", {"intensity": "0", "sex": "M", "ethnicity": "AE"}),
        "m0001_ha03ae_raw.wrl": ("M0001", "probe", "happiness", {"intensity": "3", "sex": "M", "ethnicity": "AE"}),
    },
    Casia(): {
        "001-001.WRL": ("001", "gallery", "", {"scan": "001"}),
        "001-010.wrl": ("001", "probe", "", {"scan": "010"}),
    },
    Texas(): {
        "Clean_0009_002_20050913_Range.png": ("002", "gallery", "", {}),
        "Clean_0010_002_20050912_Range.png": ("002", "probe", "", {}),
    },
}
STRAYS = [
    *(".DS_Store", "._cara2_gesto.wrl", "unpacked/04201d98.abs.gz", "04201d99.ppm", "bs000_N_N_0.lm3"),
    *("M0001_NE00AE_F3D.wrl", "Clean_0009_002_20050913_Portrait.png"),
]


@pytest.mark.parametrize("dataset", NAMED, ids=lambda dataset: type(dataset).__name__)
def test_labels_and_order_come_from_names(tmp_path, dataset):
    touch(tmp_path, *NAMED[dataset], *STRAYS)
    records = dataset.records(tmp_path)
    split = Roles().split(records)
    roles = dict.fromkeys(split.probes, "probe") | dict.fromkeys(split.gallery, "gallery")
    found = [
        (
            str(Path(scan.path).relative_to(tmp_path)),
            (scan.subject, roles.get(at, "train"), scan.expression, scan.columns),
        )
        for at, scan in enumerate(records)
    ]
    assert found == list(NAMED[dataset].items())


@pytest.mark.parametrize("dataset", [*NAMED, Rap3df()], ids=lambda dataset: type(dataset).__name__)
def test_the_wrong_folder_or_none_is_refused(tmp_path, dataset):
    with pytest.raises(FacetorchError, match=r"no \w+ scans here"):
        dataset.records(tmp_path)
    with pytest.raises(FacetorchError, match="needs DATA"):
        dataset.records(None)


def test_rap3df_parts(tmp_path, miniature):
    first, second = Rap3df().records(miniature(rap3df)), Rap3df().records(miniature(rap3df_2))
    assert first == Rap3df().records(miniature(rap3df) / "rap3df_data")
    assert [record.role for record in first] == [record.role for record in second] == 3 * ["gallery", "probe"]
    assert [record.columns for record in second[:2]] == [{"pose": "frontal"}, {"pose": "free"}]
    (tmp_path / "database.json").write_text('{"P0": {"front": [1]}}')
    with pytest.raises(FacetorchError, match=r"database\.json"):
        Rap3df().records(tmp_path)
