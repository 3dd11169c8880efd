"""numba's machine code: kept between processes, never stale, and no obstacle where nothing can be written."""

import importlib
import os
import subprocess
import sys
from uuid import uuid4

import pytest

KERNELS = """
from facetorch.jit import exact_jit
from PACKAGE import (
    helpers,
)

@exact_jit
def scaled(x):
    return helpers.times(x)
"""
HELPERS = """
from facetorch.jit import inline_jit
from PACKAGE.constants import FACTOR

@inline_jit
def times(x):
    return FACTOR * x
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes a package whose kernel takes a constant from two files away, and imports it as a new process would."""
    from facetorch import jit

    name = f"package_{uuid4().hex}"
    (tmp_path / name).mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "numba"))

    def kernel(factor):
        files = {"__init__": "", "kernels": KERNELS, "helpers": HELPERS, "constants": f"FACTOR = {factor}"}
        for module, source in files.items():
            (tmp_path / name / f"{module}.py").write_text(source.replace("PACKAGE", name))
            sys.modules.pop(f"{name}.{module}".removesuffix(".__init__"), None)
        jit._source_hash.cache_clear()
        jit._read_module.cache_clear()
        return importlib.import_module(f"{name}.kernels").scaled

    return kernel


def test_a_kernel_is_kept_until_an_upgrade_changes_any_file_that_it_imports(install, tmp_path):
    assert install(2)(10) == 20
    again = install(2)
    assert (again(10), again.stats.cache_hits.total()) == (20, 1)
    assert install(3)(10) == 30
    assert len(list(tmp_path.rglob("*.nbc"))) == 1


def test_two_variants_share_no_file_so_nodes_cannot_mix_them_up(install, tmp_path):
    kernel = install(2)
    assert (kernel(1), kernel(0.25)) == (2, 0.5)
    assert len(list(tmp_path.rglob("*.nbi"))) == len(list(tmp_path.rglob("*.1.nbc"))) == 2


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_file_is_replaced(install, tmp_path, suffix):
    install(2)(10)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:30])
    for hits in 0, 1:
        kernel = install(2)
        assert (kernel(10), kernel.stats.cache_hits.total()) == (20, hits)


def test_a_full_disk_only_loses_the_saving(install, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    kernel = install(2)
    monkeypatch.setattr(os, "replace", full)
    assert kernel(10) == 20


HOMELESS = """
import importlib, os, pkgutil, pwd, tempfile
import facetorch

def no_entry(uid):
    raise KeyError(uid)

def temporary_file(dir, real=tempfile.TemporaryFile):
    if "__pycache__" in dir:
        raise OSError(30, "Read-only file system")
    return real(dir=dir)

pwd.getpwuid, tempfile.TemporaryFile = no_entry, temporary_file
for module in pkgutil.walk_packages(facetorch.__path__, "facetorch."):
    if not module.name.endswith(("__main__", "gpu")):
        importlib.import_module(module.name)
from facetorch.io.lzf import decompress
from facetorch.storage.cache import Cache
assert bytes(decompress(b"\\x01ab", 2)) == b"ab"
assert Cache().dir is None
assert not os.listdir()
"""


def test_everything_imports_from_a_read_only_install_without_a_home(tmp_path):
    without = "HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"
    environment = {name: value for name, value in os.environ.items() if name not in without}
    command = [sys.executable, "-c", HOMELESS]
    run = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    assert run.stderr.count("set NUMBA_CACHE_DIR") == 1
