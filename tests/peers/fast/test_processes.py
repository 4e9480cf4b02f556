"""Imports, the cache, threads, forks and memory."""

import gc
import platform
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import opforge as of
from fresh_python import python
from tuned_kernels import assert_agrees, natively, normal

SOFTMAX = """
import sys
import numpy as np
import opforge as of
y = of.ops.softmax(np.zeros((int(sys.argv[1]), 4), np.float32))
print(set(y.ravel().tolist()), [name for name in ("llvmlite", "numba") if name in sys.modules])
"""

DIGEST = """
import hashlib, sys
import numpy as np
import opforge as of
session = of.Session(of.load_graph(sys.argv[1]))
x = np.random.default_rng(0).standard_normal((3, 32, 32, 16), np.float32)
(digest,) = {hashlib.sha256(session.run("y", {"x": x})).hexdigest() for _ in range(50)}
print(digest)
"""

FORKS = """
import os, threading
import numpy as np
import opforge as of

x, running = np.zeros((512, 512), np.float32), True

def is_right():
    return bool((of.ops.softmax(x) == 1 / 512).all())

def keep_busy():
    while running:
        assert is_right()

is_right()
busy = threading.Thread(target=keep_busy)
busy.start()
for _ in range(20):
    if not (child := os.fork()):
        os._exit(0 if is_right() and is_right() else 1)
    print(os.waitpid(child, 0)[1], end="")
running = False
busy.join()
"""


def test_small_inputs_import_nothing():
    assert python("-c", SOFTMAX, 100) == "{0.25} []"


def test_numba_can_be_turned_off():
    assert python("-c", SOFTMAX, 100_000, NUMBA_DISABLE_JIT=1) == "{0.25} []"


def test_code_is_compiled_once_and_again_if_its_file_is_damaged(tmp_path):
    def file_after_a_run():
        assert python("-c", SOFTMAX, 100_000, NUMBA_CACHE_DIR=tmp_path) == "{0.25} ['llvmlite']"
        (file,) = tmp_path.glob("opforge/normalisation*")
        return file, file.stat().st_mtime_ns, file.stat().st_size

    file, written, size = file_after_a_run()
    assert file_after_a_run() == (file, written, size)
    file.write_bytes(file.read_bytes()[:-100])
    _, rewritten, mended = file_after_a_run()
    assert mended == size
    assert file_after_a_run() == (file, rewritten, mended)


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    found = python("-c", SOFTMAX, 100_000, NUMBA_CACHE_DIR=tmp_path / "file")
    assert found == "{0.25} ['llvmlite']"


def test_a_child_forked_in_the_middle_of_a_job_can_run_its_own():
    assert python("-W", "ignore", "-c", FORKS, NUMBA_NUM_THREADS=2) == "0" * 20


@pytest.mark.parametrize("features", ["", "+avx,+avx2,+fma"], ids=["baseline", "AVX2"])
def test_the_kernels_are_right_with_narrower_vectors(features):
    if platform.machine() != "x86_64":
        features = ""  # every other CPU has one width
    names = "products", "windows", "long_sums", "winograd_guard", "quantised", "recurrent"
    files = [Path(__file__).with_name(f"test_{name}.py") for name in names]
    variables = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    assert "passed" in python("-m", "pytest", "-q", *files, timeout=900, **variables)


def network():
    """A small one, with a layer for most of the loops."""
    ops, same = of.ops, {"strides": [1, 1, 1, 1], "padding": "SAME"}
    with of.Graph() as graph:
        x = of.placeholder("float32", [None, 32, 32, 16], name="x")
        x = ops.relu(ops.conv2d(x, normal(3, 3, 16, 64) / 12, **same) + normal(64))
        x = ops.depthwise_conv2d_native(x, normal(3, 3, 64, 1) / 3, **same)
        x = x + ops.conv2d(x, normal(1, 1, 64, 64) / 8, **same)
        x = ops.max_pool(ops.tanh(x * 0.5) * x, [1, 2, 2, 1], **same)
        ops.softmax(ops.batch_mat_mul_v2(x, normal(64, 40) / 8), name="y")
    return graph


def test_eight_threads_share_a_session():
    graph, inputs = network(), [normal(1 + i % 2, 32, 32, 16, seed=i) for i in range(8)]
    alone = of.Session(graph)
    expected, loops = zip(*[natively(alone.run, "y", {"x": x}) for x in inputs], strict=True)
    assert {"winograd.convolve", "products.product", "chains.chain"} <= set(loops[0])
    assert_agrees(expected[0], of.Session(graph, optimise=False).run("y", {"x": inputs[0]}))

    shared = of.Session(graph)  # a new one, so that the threads also race to plan and to pack
    with ThreadPoolExecutor(8) as threads:
        results = threads.map(lambda x: [shared.run("y", {"x": x}) for _ in range(40)], inputs)
    for found, right in zip(results, expected, strict=True):
        np.testing.assert_array_equal(found, [right] * 40)


def test_results_do_not_depend_on_the_number_of_threads(tmp_path):
    of.save_graph(network(), tmp_path / "network.pb")
    digests = {
        python("-c", DIGEST, tmp_path / "network.pb", NUMBA_NUM_THREADS=n) for n in (1, 2, 7)
    }
    assert len(digests) == 1


def test_memory_stays_flat():
    session, feeds = of.Session(network()), {"x": normal(1, 32, 32, 16)}

    def memory_after(runs):
        for _ in range(runs):
            session.run("y", feeds)
        gc.collect()
        return np.array([tracemalloc.get_traced_memory()[0], psutil.Process().memory_info().rss])

    session.run("y", feeds)
    tracemalloc.start()
    try:
        before = memory_after(50)
        traced, resident = memory_after(1000) - before
    finally:
        tracemalloc.stop()
    assert traced < 16_000
    assert resident < 4_000_000
