"""Compile the Triton matcher for an H100, without one, and print its resources: `python -m tests.matching.sm90`."""

import re
import subprocess
import tempfile

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from facetorch.matching.gpu import launch_sizes, match_pair

# Features of each face, their length, and the short vectors' length.
CASES = {
    "patches": (300, 300, 900, 64),
    "live patch samples": (300, 300, 648, 64),
    "patches at full width": (300, 300, 900, 928),
    "SIFT": (256, 256, 128, 128),
    "lattice": (450, 450, 32, 32),
    "large and uneven": (1500, 7, 2501, 32),
}


def compile_kernel(*shape):
    """As a launch on aligned tensors would."""
    sizes = launch_sizes(*shape)
    options = {name: sizes.pop(name) for name in list(sizes) if name.islower()}
    pointers = ["*fp32", "*fp16", "*fp32"] * 2 + ["*i64", "*i64", "*i32", "*fp32"]
    kinds = [*pointers, "i32", "i32", "fp32", "fp32", *["constexpr"] * len(sizes)]
    aligned = {(n,): [["tt.divisibility", 16]] for n in range(len(pointers))}
    source = ASTSource(match_pair, dict(zip(match_pair.arg_names, kinds, strict=True)), sizes, aligned)
    return triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)


def resources(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    used = {name: int(count) for name, count in re.findall(r"(\w+):(\d+)", usage)}
    return {
        "warps": kernel.metadata.num_warps,
        "registers": used["REG"],
        "spilled_bytes": used["STACK"] + used["LOCAL"],
        "shared_bytes": kernel.metadata.shared,
    }


if __name__ == "__main__":
    for name, shape in CASES.items():
        print(name, shape, resources(compile_kernel(*shape)))
