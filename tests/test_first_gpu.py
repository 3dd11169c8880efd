"""What a first run on an unknown GPU, or inside somebody's training code, can meet."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from facetorch import FacetorchError, Recognizer, devices
from facetorch.datasets import Auto
from facetorch.devices import full_precision, in_batches, resolve_device
from facetorch.features.sift import Sift, sift_features
from facetorch.gallery.templates import Embeddings
from facetorch.kernels import torch_forms
from facetorch.methods.gervei import TwoDPCA
from facetorch.methods.lattice import LATTICE
from facetorch.methods.learned import LEARNED
from facetorch.methods.method import Method
from facetorch.methods.mian import MIAN
from facetorch.metrics.settings import Reporting
from facetorch.normalize import finder, normalize, prepare
from facetorch.pipeline import Cache, evaluate
from tests.features.surfaces import people
from tests.pretend_gpu import pretend_gpu

RECORDS = Auto(people=2, scans_per_person=2, resolution=200).records(None)
METHODS = {"mian": MIAN, "lattice": LATTICE, "learned": LEARNED, "gervei": Method.of(TwoDPCA())}
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors might be ..."
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU driver"
needs_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="it pretends to have one")


@pytest.fixture(scope="module")
def clouds():
    return [prepare(record.read()) for record in RECORDS]


@pytest.fixture
def card(monkeypatch):
    """Puts in a GPU whose first kernel raises."""

    def install(message, capability=(7, 0), cuda="13.0"):
        def first_kernels(device):
            raise RuntimeError(message)

        answers = {"device_count": 1, "get_device_name": "card", "get_device_capability": capability}
        for name, answer in (answers | {"is_initialized": message != OLD_DRIVER}).items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(devices, "_run_first_kernels", first_kernels)
        devices._gpu_fault.cache_clear()

    yield install
    devices._gpu_fault.cache_clear()


@pytest.mark.parametrize(
    ("message", "capability", "cuda", "advice"),
    [
        (NO_KERNEL, (7, 0), "13.0", r"card \(sm_70\): pip install torch==[\d.]+\+cu126 --index-url \S+/whl/cu126"),
        (NO_KERNEL, (12, 0), "12.6", r"card \(sm_120\): pip install .*/whl/cu130"),
        (OLD_DRIVER, (9, 0), "13.0", "driver is too old for it: pip install .*/whl/cu126"),
        ("CUDA-capable device(s) is/are busy", (9, 0), "13.0", r"are busy\)(;|$)"),
    ],
    ids=["V100", "too new", "old driver", "no wheel would help"],
)
def test_a_card_that_torch_cannot_use_is_told_which_wheel_to_install(card, message, capability, cuda, advice):
    card(message, capability, cuda)
    with pytest.raises(FacetorchError, match=advice) as raised:
        evaluate(RECORDS, device="cuda")
    assert "\n" not in str(raised.value)
    with pytest.warns(UserWarning, match=f"running on the CPU.*{advice}"):
        assert resolve_device("auto") == torch.device("cpu")


def test_a_full_card_is_tried_again(card, monkeypatch):
    card("CUDA error: out of memory")
    with pytest.raises(FacetorchError, match="no memory left"):
        resolve_device("cuda")
    monkeypatch.setattr(devices, "_run_first_kernels", lambda device: None)
    assert resolve_device("cuda").type == "cuda"


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: torch.empty(1 << 60, dtype=torch.uint8),
        lambda: bytearray(1 << 60),
        torch.OutOfMemoryError(),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("Triton Error [CUDA]: out of memory"),
    ],
)
def test_any_failed_allocation_shrinks_the_batch_and_says_so(allocate):
    def work(rows, most=2):
        if rows.stop - rows.start > most:
            raise allocate if isinstance(allocate, Exception) else allocate()
        return rows.start

    with pytest.warns(UserWarning, match="smaller batches"):
        assert list(in_batches(work, 5, 5)) == [0, 2, 4]
    with pytest.raises(FacetorchError, match="even for a batch of one"):
        list(in_batches(lambda rows: work(rows, most=0), 1, 1))


def test_other_errors_shrink_nothing():
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeError, match="size"):
        list(in_batches(lambda rows: torch.ones(2) @ torch.ones(3), 4, 4))


@contextmanager
def mixed_precision():
    """TF32 on a GPU and bf16 on a CPU, as training code asks for them."""
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu", torch.bfloat16):
            yield
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("name", METHODS)
def test_results_survive_autocast_and_two_threads_at_once(name, clouds):
    def results():
        faces = normalize(clouds, METHODS[name].default_normalize)
        recognizer = Recognizer(METHODS[name], "cpu").fit(faces, list("aabb"))
        features = {key: each.describe(faces, recognizer.fitted[key]) for key, each in recognizer.channels.items()}
        distances = recognizer.compare(features, features)
        fused = recognizer.fuse(distances, features, features)
        return [faces.depth, *(each.values for each in features.values()), distances, fused]

    def in_autocast(_):
        with torch.autocast("cpu", torch.bfloat16):
            return results()

    expected = results()
    with mixed_precision(), ThreadPoolExecutor(2) as pool:
        for found in pool.map(in_autocast, range(2)):
            torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def test_a_whole_evaluation_survives_autocast():
    def results():
        run = evaluate(RECORDS, LATTICE, reporting=Reporting(rounds=20), cache=Cache(dir=None), device="cpu")
        return run.scores.channels, repr(run.metrics["scores"])

    with mixed_precision():
        scores, rates = results()
    expected_scores, expected_rates = results()
    torch.testing.assert_close(scores, expected_scores, rtol=0, atol=0)
    assert rates == expected_rates


def test_a_gallerys_merged_template_survives_autocast():
    numbers = torch.rand(3, 100, generator=torch.Generator().manual_seed(0))
    scans = Embeddings.of(numbers - 0.5, numbers[:, 0], torch.ones(3), numbers[:, :3])
    with mixed_precision():
        found = scans.merged()
    torch.testing.assert_close(found.tensors(), scans.merged().tensors(), rtol=0, atol=0)


def test_a_thread_that_ends_first_does_not_switch_tf32_back_on_under_the_other():
    flags = torch.backends.cuda.matmul
    entered, left = Event(), Event()

    @full_precision()
    def second():
        entered.set()
        left.wait()
        return flags.fp32_precision

    with mixed_precision(), ThreadPoolExecutor(1) as pool:
        with full_precision():
            within = pool.submit(second)
            entered.wait()
        left.set()
        assert (within.result(), flags.fp32_precision) == ("ieee", "tf32")


class Float64(TorchDispatchMode):
    """Collects the operations that give float64 on a device other than the CPU."""

    def __init__(self):
        super().__init__()
        self.operations = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if any(torch.is_tensor(x) and x.is_meta and x.dtype == torch.float64 for x in tree_leaves(result)):
            self.operations.add(function)
        return result


def test_sift_needs_no_float64_on_its_device():
    with Float64() as seen:
        sift_features(people(2, size=67).to("meta"), Sift())
    assert not seen.operations


def test_sift_without_float64_finds_the_same_features():
    faces = people(2)
    expected = sift_features(faces, Sift())
    with torch_forms():
        found = sift_features(faces, Sift())
    assert torch.equal(found.mask, expected.mask)
    torch.testing.assert_close(found.values, expected.values, rtol=0, atol=1e-3)


@needs_no_gpu
@pytest.mark.filterwarnings("ignore:using the far slower")
def test_free_memory_changes_no_shape_that_the_finder_sees_and_no_score_beyond_the_tolerance(clouds, monkeypatch):
    convolve, shapes, scores = torch.nn.functional.conv2d, [], []

    def watched(images, *args, **kwargs):
        shapes[-1].add(images.shape)
        return convolve(images, *args, **kwargs)

    monkeypatch.setattr(finder, "GPU_BATCH_PIXELS", 3 * 80 * 80)
    for memory_bytes in 8 << 30, 16 << 20:
        shapes.append(set())
        with pretend_gpu(memory_bytes) as device:
            recognizer = Recognizer(MIAN, device)
            with monkeypatch.context() as patch:
                patch.setattr(torch.nn.functional, "conv2d", watched)
                faces = normalize(clouds, device=device)
            features = recognizer.describe(faces)
            scores.append(recognizer.compare(features, features))
    assert shapes[0] and shapes[0] == shapes[1]
    torch.testing.assert_close(*scores, rtol=1e-4, atol=1e-4)


def test_a_run_names_the_matchers_that_made_its_scores_even_from_the_cache(tmp_path):
    def matcher(method):
        run = evaluate(RECORDS, method, reporting=Reporting(rounds=0), cache=Cache(dir=tmp_path), device="cpu")
        return run.metrics["matcher"]

    with torch_forms("pair_sums"):
        assert matcher(MIAN.channels["texture"]) == "torch"
    assert matcher(MIAN.channels["texture"]) == "torch"
    assert matcher(MIAN) == "numba and torch"
    assert matcher(TwoDPCA()) == "the method's own"
