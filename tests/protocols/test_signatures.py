import pytest
import torch

from facetorch.datasets.record import Record
from facetorch.errors import FacetorchError
from facetorch.evaluation.signatures import SignatureSets

NAMES = ["04201d10", "04201d12", "04202d10", "04202d012"]


def signature_set(names):
    """FRGC's form: a namespace, and each scan beside its texture, under other extensions than on the disk."""
    signatures = "".join(
        f'<complex-biometric-signature name="nd1S{name[:5]}"><complex-presentation name="{name}">'
        f'<presentation-component file-name="nd1/Fall2003range/{name}.abs"/>'
        f'<presentation-component file-name="nd1/Fall2003range/{name}9.ppm"/>'
        "</complex-presentation></complex-biometric-signature>"
        for name in names
    )
    return f'<biometric-signature-set xmlns="http://example.org/sigset">{signatures}</biometric-signature-set>'


def mask_file(rows):
    codes = {"=": 0xFF, "x": 0x7F, ".": 0}
    return f"M2\nt\nq\nMB {len(rows)} {len(rows[0])} xV4\x12\n".encode() + bytes(map(codes.get, "".join(rows)))


@pytest.fixture
def records(tmp_path):
    return [Record(str(tmp_path / "nd1/Fall2003range" / f"{name}.abs.gz"), name[:5], None) for name in NAMES]


@pytest.fixture
def sets(tmp_path):
    (tmp_path / "target.xml").write_text(signature_set([NAMES[2], NAMES[0]]))
    plain = "".join(
        f'<biometric-signature name="s"><presentation file-name="x\\{name.upper()}.sfi"/></biometric-signature>'
        for name in (NAMES[1], NAMES[3], NAMES[0])
    )
    (tmp_path / "query.xml").write_text(f"<biometric-signature-set>{plain}</biometric-signature-set>")
    return {"target": str(tmp_path / "target.xml"), "query": str(tmp_path / "query.xml")}


def test_sets_keep_their_order_and_no_scan_meets_itself(records, sets):
    split = SignatureSets(**sets).split(records)
    assert (split.probes, split.gallery) == ([1, 3, 0], [2, 0])
    assert split.mask.tolist() == [[True, True], [True, True], [True, False]]


def test_rows_of_the_mask_are_queries(tmp_path, records, sets):
    (tmp_path / "mask").write_bytes(mask_file([".=", "=x", "x="]))
    protocol = SignatureSets(**sets, mask_file=str(tmp_path / "mask"))
    assert protocol.split(records).mask.tolist() == [[False, True], [True, True], [True, False]]
    halves = [protocol.model_copy(update={"people": part}).split(records) for part in ("dev", "test")]
    assert sorted((half.probes, half.gallery, half.mask.tolist()) for half in halves) == [
        ([1, 0], [0], [[True], [False]]),
        ([3], [2], [[True]]),
    ]


@pytest.mark.parametrize("folder", ["BEE_DIST/FRGC2.0", "BEE_DIST/linux/FRGC/FRGC2.0"])
def test_frgc_finds_its_own_sets_and_masks(tmp_path, records, folder):
    files = {
        "signature_sets/experiments/FRGC_Exp_2.0.3_Target.xml": signature_set(NAMES).encode(),
        "Experiment3/output/maskI.mtx": mask_file(["....", "=...", "x...", "...."]),
        "Experiment3/output/maskIII.mtx": mask_file(["....", "....", "....", "xx=."]),
    }
    for name, content in files.items():
        (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / name).write_bytes(content)
    first, third = SignatureSets(roc="I").split(records), SignatureSets(roc="III").split(records)
    assert first.probes == first.gallery == [0, 1, 2, 3]
    assert torch.nonzero(first.mask).tolist() == [[1, 0], [2, 0]]
    assert torch.nonzero(third.mask).tolist() == [[3, 0], [3, 1], [3, 2]]
    with pytest.raises(FacetorchError, match=r"maskII\.mtx"):
        SignatureSets(roc="II").split(records)


@pytest.mark.parametrize(("rows", "message"), [(["==", "=x", "x="], "disagrees"), (["x=x", "=x="], "is 2 x 3")])
def test_a_mask_of_other_sets_is_refused(tmp_path, records, sets, rows, message):
    (tmp_path / "mask").write_bytes(mask_file(rows))
    with pytest.raises(FacetorchError, match=message):
        SignatureSets(**sets, mask_file=str(tmp_path / "mask")).split(records)


def test_missing_pieces_are_named(tmp_path, records, sets):
    with pytest.raises(FacetorchError, match=r"query\.xml, signature 2.*04202D012"):
        SignatureSets(**sets).split(records[:3])
    with pytest.raises(FacetorchError, match="BEE_DIST"):
        SignatureSets(roc="I").split(records)
    with pytest.raises(FacetorchError, match=r"protocol\.target"):
        SignatureSets().split(records)
    (tmp_path / "target.xml").write_text("<biometric-signature-set><biometric")
    with pytest.raises(FacetorchError, match=r"target\.xml: not a signature set"):
        SignatureSets(**sets).split(records)
