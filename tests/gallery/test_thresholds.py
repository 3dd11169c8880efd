"""Who is named, and how often by mistake."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.spatial.transform import Rotation
from torch.nn.functional import normalize as unit

from experiments.rigs import Rig
from facetorch import Faces, FacetorchError, Gallery, Method, Scan
from facetorch.assets import DESCRIPTOR_WEIGHTS
from facetorch.cli.main import main
from facetorch.gallery.calibration import measured_tails
from facetorch.gallery.conditions import CLEAN, TURNED, conditions
from facetorch.gallery.folder import Folder
from facetorch.gallery.frontal import renormalized
from facetorch.gallery.search import Query
from facetorch.gallery.strangers import MARGIN, Tail, strangers
from facetorch.gallery.templates import Embeddings, cosines, from_bytes, rows_of, to_bytes
from facetorch.methods.lattice import LATTICE
from facetorch.methods.learned import LEARNED
from facetorch.normalize import normalize
from facetorch.storage.keys import file_key
from tests.gallery.people import ANY, FRONTAL, faces_of, found, gallery_of, names, stored
from tests.gallery.toys import ByParity

RANDOM = torch.Generator()


@pytest.fixture(autouse=True)
def _seeded():
    RANDOM.manual_seed(0)


def embeddings(vectors):
    return Embeddings.of(
        vectors, torch.full((len(vectors),), 0.8), torch.ones(len(vectors)), torch.zeros(len(vectors), 3)
    )


def test_the_constants_were_measured_with_the_shipped_weights():
    assert strangers().weights == file_key(DESCRIPTOR_WEIGHTS), "run `python -m experiments.strangers`"


def test_stored_templates_give_the_cosines_of_the_unrounded_vectors():
    vectors = torch.randn(300, 1000, generator=RANDOM) * torch.rand(1000, generator=RANDOM)
    templates = {"shape": embeddings(vectors), "texture": embeddings(vectors[:, :7] * (vectors[:, :1] > 0))}
    again = from_bytes([to_bytes(rows_of(templates, [row])) for row in range(300)])
    exact = unit(vectors.double()) @ unit(vectors.double()).T
    assert (cosines(again["shape"], again["shape"]) - exact).abs().max() < 0.003
    assert cosines(again["texture"], again["texture"]).diagonal().isfinite().equal(vectors[:, 0] > 0)


def test_the_turn_is_what_was_seen_whatever_the_files_axes_and_in_a_stored_face_too():
    frontal, profile = (Rig(defect=defect).records(range(1))[0].read() for defect in ("", "profile"))
    tilted = Scan.from_arrays(Rotation.from_euler("y", 40, degrees=True).apply(frontal.points))
    faces = normalize([frontal, tilted, profile], FRONTAL)
    for each in faces, renormalized(faces, torch.device("cpu")):
        assert conditions(each)[:, TURNED].tolist() == pytest.approx([0, 0, 1], abs=0.2)


def test_only_a_condition_that_both_scans_have_asks_for_more():
    kinds = [faces_of([0], 1), faces_of([0], 1, sensor="time_of_flight"), faces_of([0], 1, wearing=("mask",))]
    found = conditions(Faces.cat([*kinds, replace(kinds[1], size=torch.tensor([0.8]))]))
    assert found[:, :2].round().tolist() == [[1, 0], [0, 0], [1, 1], [0, 1]]
    plain = embeddings(torch.randn(4, 50, generator=RANDOM))
    both = [{"shape": each} for each in (replace(plain, conditions=found.round()), plain)]
    extra = torch.sub(*(strangers().distances(each, each, 1)["shape"] for each in both)) / MARGIN
    assert extra.round().tolist() == [[1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 2, 1], [0, 0, 1, 1]]


def test_a_tail_gives_the_asked_share_beyond_the_pairs_that_were_seen():
    law, rng = stats.norm(1, 0.8), np.random.default_rng(0)
    tails = [Tail.of(torch.from_numpy(law.rvs(20_000, random_state=rng))) for _ in range(20)]
    for share in 0.1, 0.002, 1e-6:
        assert np.mean([law.cdf(tail.at(share)) for tail in tails]) == pytest.approx(share, rel=0.2)
        assert tails[0].share(tails[0].at(share)) == pytest.approx(share)


def test_one_person_under_two_names_hardly_moves_a_tail():
    distances = torch.randn(5000, generator=RANDOM)
    spoilt = torch.cat([distances, torch.tensor([-9.5, -9.4])])
    assert Tail.of(spoilt).at(1e-4) == pytest.approx(Tail.of(distances).at(1e-4), abs=0.1)


class Decisions:
    """The rule, on made-up distances of strangers that follow the shipped tails."""

    RATE, SEARCHES = 0.1, 1000

    def __init__(self, path):
        gallery = gallery_of(path, [0])
        self.search = Folder(path).read(gallery._search)

    def share_named(self, people, texture_shift=None):
        self.search.subjects, tails, named = names(range(people)), strangers().tails, 0
        for shape, texture in torch.randn(self.SEARCHES, 2, people, generator=torch.Generator().manual_seed(1)):
            texture = texture + (torch.nan if texture_shift is None else texture_shift)
            fused = tails["fused"].mean + tails["fused"].deviation * (shape + texture) / 2**0.5
            shape = tails["shape"].mean + tails["shape"].deviation * shape
            distances = {"shape": shape, "texture": texture, "fused": fused.where(texture.isfinite(), shape)}
            named += self.search.decide(distances, Query(None, self.RATE, None, 1)).subject is not None
        return named / self.SEARCHES


@pytest.fixture(scope="module")
def decisions(tmp_path_factory):
    return Decisions(tmp_path_factory.mktemp("decisions"))


@pytest.mark.parametrize("people", [1, 5, 300])
def test_strangers_are_named_at_the_stated_rate_in_a_gallery_of_any_size(decisions, people):
    assert decisions.share_named(people) == pytest.approx(decisions.RATE, abs=0.03)


def test_texture_that_is_like_everybodys_names_under_twice_the_stated_rate(decisions):
    assert decisions.share_named(30, texture_shift=-20) < 2 * decisions.RATE
    assert decisions.share_named(30, texture_shift=-20 * (torch.arange(30) < 10)) < 2 * decisions.RATE


def test_strangers_who_are_like_everybody_meet_a_stricter_threshold(decisions):
    decisions.search.subjects, distances = names(range(300)), torch.randn(300, generator=RANDOM)

    def threshold(shift):
        found = {"shape": distances + shift, "fused": distances + shift, "texture": torch.nan * distances}
        return decisions.search.decide(found, Query(None, 0.01, None, 1)).threshold

    assert threshold(2) == threshold(0.5) == strangers().tails["shape"].at(0.01 / 300)
    assert threshold(-2) == pytest.approx(threshold(0.5) - 1.7, abs=0.3)


@pytest.fixture(scope="module", params=[LEARNED, LATTICE], ids=["learned", "lattice"])
def staff(request, tmp_path_factory):
    return gallery_of(tmp_path_factory.mktemp("staff"), range(12), request.param).path


@pytest.fixture(
    scope="module",
    params=[Rig(scanner="time_of_flight"), *(Rig(defect=each) for each in ("mask", "small", "chessboard"))],
    ids=lambda rig: rig.defect or rig.scanner,
)
def odd_people(request):
    return normalize([record.read() for record in request.param.records(range(13))], FRONTAL)


def test_strangers_are_not_taken_for_somebody_who_shares_their_defect(staff, odd_people, tmp_path):
    gallery = Gallery(shutil.copytree(staff, tmp_path / "g"))
    assert gallery.enroll(odd_people[:1], "odd", accept=ANY)[0].status == "enrolled"
    assert {result.subject for result in gallery.identify(odd_people[1:])} == {None}


def test_an_enrolled_persons_texture_on_a_strangers_shape_is_turned_away_by_the_shape(staff):
    gallery, forged = Gallery(staff), replace(faces_of(range(20, 32)), colors=faces_of(range(12)).colors)
    results = gallery.identify(forged)
    assert {result.subject for result in results} == {None}
    assert any("shape by itself" in result.reason for result in results)


def test_neutral_probes_are_recognised_with_and_without_texture(staff):
    for textured in True, False:
        assert found(Gallery(staff), range(12), textured=textured) == names(range(12))


def test_another_method_can_turn_a_person_away_but_cannot_name_one(tmp_path):
    def with_digests(faces, start):
        return replace(faces, digest=start + torch.arange(len(faces)) * 2)

    gallery = gallery_of(tmp_path / "g", method=ByParity())
    gallery.enroll(with_digests(faces_of([0]), 0), "person 0")
    gallery.enroll(with_digests(faces_of([1]), 1), "person 1")
    agreeing, opposing = (gallery.verify("person 0", with_digests(faces_of([0], 1), start)) for start in (10, 11))
    assert agreeing and opposing.distance > agreeing.distance
    assert not gallery.verify("person 0", with_digests(faces_of([0], 1), 11), threshold=agreeing.distance)
    results = gallery.identify(with_digests(faces_of(range(2, 12)), 100))
    assert min(each.method_distance for each in results[0].candidates) < -5
    assert {result.subject for result in results} == {None}


def test_a_calibration_keeps_the_rate_for_people_who_are_more_alike_than_usual():
    common = torch.randn(60, generator=RANDOM)
    own, others = ({"shape": embeddings(common + torch.randn(count, 60, generator=RANDOM))} for count in (60, 400))
    distances = strangers().distances(others, others, 1)["shape"][torch.ones(400, 400).triu(1) > 0]
    tails = measured_tails(own, names(range(60)), 1)
    assert list(tails) == ["shape"]
    assert 0.001 < (distances < tails["shape"].at(0.01)).float().mean() <= 0.01
    assert (distances < strangers().tails["shape"].at(0.01)).float().mean() > 0.1


def test_a_calibration_on_clean_scans_keeps_their_margin():
    plain = embeddings(torch.randn(20, 60, generator=RANDOM))
    clean = replace(plain, conditions=plain.conditions.index_fill(1, torch.tensor(CLEAN), 1))
    assert measured_tails({"shape": clean}, names(range(20)), 1) == measured_tails(
        {"shape": plain}, names(range(20)), 1
    )


def test_calibrating_changes_the_thresholds_keeps_no_face_and_can_be_undone(tmp_path):
    gallery, probe = gallery_of(tmp_path / "g", [0]), faces_of([0], 1)
    before, size = gallery.verify("person 0", probe), len(stored(gallery)["gallery.sqlite"])
    with pytest.raises(FacetorchError, match="10 people or more, not 9"):
        gallery.calibrate(faces_of(range(9)), names(range(9)))
    result = gallery.calibrate(faces_of(range(12)), names(range(12)))
    after = gallery.verify("person 0", probe)
    assert (after.accepted, after.threshold_basis, after.distance) == (True, "own", before.distance)
    assert after.threshold == result.thresholds["fused"] != before.threshold == result.shipped_thresholds["fused"]
    assert len(stored(gallery)["gallery.sqlite"]) < size + 5000
    assert gallery.summary().endswith("thresholds are calibrated on your own scans.")
    gallery.reset_calibration()
    assert gallery.verify("person 0", probe) == before
    assert gallery.summary().endswith("thresholds are calibrated as shipped.")


def test_the_summary_says_that_a_calibration_without_texture_covers_only_shape(tmp_path):
    gallery = gallery_of(tmp_path / "g", range(3))
    gallery.calibrate(faces_of(range(12), textured=False), names(range(12)))
    bases = [gallery.verify("person 0", faces_of([0], 1, textured)).threshold_basis for textured in (False, True)]
    assert bases == ["own", "calibrated"]
    assert "on your own scans for shape, and as shipped for shape and texture" in gallery.summary()


def test_a_calibrated_gallery_is_listed_without_importing_its_method(tmp_path):
    gallery = gallery_of(tmp_path / "g", range(3), ByParity())
    gallery.calibrate(faces_of(range(12)), names(range(12)))
    assert "unless the weights have changed" in Gallery(gallery.path).summary()


def test_other_weights_decide_only_once_they_are_calibrated(tmp_path, capsys):
    shutil.copy(DESCRIPTOR_WEIGHTS, tmp_path)
    gallery = gallery_of(
        tmp_path / "g",
        range(3),
        Method(shape=LEARNED.shape.model_copy(update={"weights": tmp_path / "descriptor.safetensors"})),
    )
    before = gallery.verify("person 0", faces_of([0], 1))
    gallery.calibrate(faces_of(range(12)), names(range(12)))
    after = gallery.verify("person 0", faces_of([0], 1))
    assert before and after and before.method_distance is not None and after.method_distance is None
    assert after.shape_distance != before.shape_distance
    assert after.threshold_basis == "own" and gallery.summary().endswith("calibrated on your own scans.")

    content = DESCRIPTOR_WEIGHTS.read_bytes()
    (tmp_path / "descriptor.safetensors").write_bytes(content[:-4] + bytes([content[-4] ^ 1]) + content[-3:])
    assert gallery.verify("person 0", faces_of([0], 1)).threshold_basis == "calibrated"
    assert main(["people", str(gallery.path)]) == 0
    for text in gallery.summary(), capsys.readouterr().out:
        assert "thresholds are calibrated as shipped, as the weights that you calibrated are missing" in text
