"""RmsNorm in C++ from PyTorch: a call, and the wait for the first one."""

import functools
import os
import runpy
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from _timing import race, report, start
from torch.utils import cpp_extension

from opforge.native import toolchain
from opforge.publishing.building import RUNTIMES, build

EXAMPLES = Path(__file__).parents[1] / "examples"
X, W = torch.randn(4, 8), torch.ones(8)

# The same template, behind the glue that PyTorch's tutorial asks for.
BY_HAND = """
#include <ATen/ATen.h>
#include <torch/library.h>
#include "rms_norm.cc"

at::Tensor forward(const at::Tensor &given, const at::Tensor &weight, double eps) {
  const at::Tensor x = given.contiguous(), w = weight.contiguous(), y = at::empty_like(x);
  const auto view = [](auto &t) {
    return opforge_view{t.data_ptr(), int(t.dim()), t.sizes().data()};
  };
  const opforge_view views[] = {view(x), view(w), view(y)};
  rms_norm<float>(In<float>(views), In<float>(views + 1), Out<float>(views + 2), eps);
  return y;
}
TORCH_LIBRARY(by_hand, m) { m.def("rms_norm(Tensor x, Tensor w, float eps) -> Tensor"); }
TORCH_LIBRARY_IMPL(by_hand, CPU, m) { m.impl("rms_norm", forward); }
"""


def declared():
    return runpy.run_path(str(EXAMPLES / "rms_norm_cpp.py"))["RmsNorm"]


@torch.library.custom_op("peer::rms_norm", mutates_args=())
def in_numpy(x: torch.Tensor, w: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    x, w = x.numpy(), w.numpy()
    return torch.from_numpy(x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps) * w)


def by_hand(folder):
    (source := Path(folder, "by_hand.cc")).write_text(BY_HAND)
    includes = [f"-I{x}" for x in (*cpp_extension.include_paths(), EXAMPLES, toolchain.INCLUDE)]
    libraries = [*(f"-L{x}" for x in cpp_extension.library_paths()), "-ltorch_cpu", "-lc10"]
    flags = ["-std=c++20", "-O3", "-fPIC", "-shared", "-o", library := f"{folder}/by_hand.so"]
    subprocess.run(["c++", source, *flags, *includes, *libraries], check=True)
    torch.ops.load_library(library)
    return torch.ops.by_hand.rms_norm(X, W, 1e-6)


def from_a_cold_cache(work):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NUMBA_CACHE_DIR"], started = folder, time.perf_counter()
        work(folder)
        return time.perf_counter() - started


def main():
    # First, since a process loads the same machine code only once.
    peer = from_a_cold_cache(by_hand)
    first = from_a_cold_cache(lambda _: declared()(X, W))
    report("To the first result / TORCH_LIBRARY", first, peer, "s", 1)
    library = from_a_cold_cache(lambda _: build([declared()], RUNTIMES["torch"]))
    report("To a library with both dtypes / the same", library, peer, "s", 1)

    op = declared()
    for name, x, number in ("4 x 8", X, 300), ("1024 x 1024", torch.randn(1024, 1024), 3):
        w = torch.ones(x.shape[-1])
        torch.testing.assert_close(op(x, w), in_numpy(x, w))
        calls = [functools.partial(f, x, w) for f in (op, in_numpy)]
        report(
            f"An eager call on {name} / custom_op with NumPy",
            *race(*calls, number=number, rounds=50),
        )


if __name__ == "__main__":
    start()
    main()
