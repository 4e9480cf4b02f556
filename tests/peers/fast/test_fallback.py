"""Whatever is wrong with numba or the machine, a call gives its result."""

import platform
import tomllib
from pathlib import Path
from unittest import mock

import pytest

import opforge as of
from fresh_python import program, python
from opforge.native import cache, numba_release
from opforge_kernels import registry
from opforge_kernels.fast.native import loader
from opforge_ops import fused
from tuned_kernels import assert_agrees, natively, normal, spoilt

WARNED = """
with warnings.catch_warnings(record=True, action="always") as caught:
    answers = who_computes(), who_computes()
    assert (of.ops.relu(np.full(1 << 18, -1, np.float32)) == 0).all()
    with of.Graph() as graph:
        x = of.placeholder("float32", [64, 512])
        y = of.ops.mat_mul(x, np.ones((512, 512), np.float32))
    assert (of.Session(graph).run(y, {x: np.ones((64, 512), np.float32)}) == 512).all()
assert answers == ("numpy", "numpy") and [w.category for w in caught] == [RuntimeWarning], caught
print(caught[0].message)
"""


@pytest.mark.parametrize(
    ("module", "source", "reason"),
    [
        ("numba", "__version__ = '0.61.2'", "numba 0.61.2 is too old"),
        ("numba", "raise ImportError('needs NumPy 2.2 or less')", "needs NumPy 2.2 or less"),
        ("numba", "__version__ = '99.0'", "ImportError: cannot import name"),
        ("numba", "import os; print('last words', flush=True); os._exit(3)", "last words"),
        ("llvmlite", "raise OSError('cannot load libllvmlite')", "cannot load libllvmlite"),
    ],
    ids=["old", "refuses", "changed", "dies", "llvmlite"],
)
def test_a_broken_library_costs_one_warning(module, source, reason, tmp_path):
    (tmp_path / f"{module}.py").write_text(source)
    assert reason in program(WARNED, first=tmp_path, NUMBA_CACHE_DIR=tmp_path)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="elsewhere LLVM ignores the name")
def test_an_unknown_cpu_costs_one_warning(tmp_path):
    warning = program(WARNED, NUMBA_CPU_NAME="abacus", NUMBA_CACHE_DIR=tmp_path)
    assert "'abacus' is not a recognized processor" in warning


@pytest.mark.parametrize(
    "change", ["sys.frozen = True", "sys.executable, sys.exec_prefix = '/bin/false', '/nowhere'"]
)
def test_a_program_that_is_not_python_is_not_started_again(change, tmp_path):
    assert "no Python interpreter" in program(change + WARNED, NUMBA_CACHE_DIR=tmp_path)


def test_sources_that_changed_under_a_running_program_are_not_compiled(tmp_path):
    change = "from opforge_kernels.fast.native import build; build.DIGEST = b'older'"
    assert "changed on disk" in program(change + WARNED, NUMBA_CACHE_DIR=tmp_path)


@pytest.mark.parametrize("stand_in", ["None", "type(sys)('numba')"])
def test_a_program_may_block_numba(stand_in):
    code = f"import sys; sys.modules['numba'] = {stand_in}; import opforge as of"
    assert python("-Werror", "-c", code + "; print(float(of.ops.relu(-1.0)))") == "0.0"


def test_code_is_compiled_in_a_strange_setting(tmp_path):
    """Settings meant for the program's own numba, no home, and a compiler that has gone."""
    code = """
        import pwd
        from opforge_kernels.fast.native import compiler_process, loader

        for name in ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"):
            os.environ.pop(name, None)
        pwd.getpwuid = {}.__getitem__
        os.chdir(os.environ["GONE"])
        os.rmdir(os.environ["GONE"])
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)

        loader.address("sharing.take_part")
        (compiler,) = compiler_process._idle
        compiler._replies.read()  # until it tires of waiting
        print(who_computes())
    """
    settings = {"NUMBA_OPT": 0, "NUMBA_NUM_THREADS": 0, "NUMBA_BOUNDSCHECK": 1, "NUMBA_DUMP_IR": 1}
    assert program(code, GONE=tmp_path, **settings) == "native"


def test_no_feature_is_used_that_the_cpu_lacks(monkeypatch):
    from opforge.native import target

    monkeypatch.setattr(target, "_host_features", lambda: "+avx,-avx512f,+fma")
    monkeypatch.delenv("NUMBA_CPU_FEATURES", raising=False)
    assert target._features(None) == "+avx,+fma,-avx512f"
    assert target._features("znver4") == "-avx512f"
    monkeypatch.setenv("NUMBA_CPU_FEATURES", "+avx,+avx512f")
    assert target._features("generic") == "+avx"


def test_a_full_disk_leaves_nothing_in_the_cache(tmp_path, monkeypatch):
    def fill(path, content):
        path.touch()
        raise OSError("No space left on device")

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(Path, "write_bytes", fill)
    cache.write("loop", b"code")
    assert (cache.read("loop"), list(tmp_path.glob("opforge/*"))) == (None, [])


def test_the_oldest_numba_is_the_one_that_the_extra_asks_for():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    oldest = f"numba>={numba_release.OLDEST}"
    assert oldest in project["optional-dependencies"]["fast"]


def large_calls():
    x, vector = normal(2, 32, 32, 64), abs(normal(64))
    same = {"strides": [1, 1, 1, 1], "padding": "SAME"}
    dense, depthwise = normal(3, 3, 64, 64), normal(3, 3, 64, 1)
    integers = (9 * normal(64, 64)).astype("int16")
    unary = "Relu Relu6 LeakyRelu Elu Sigmoid Softplus Tanh Erf Gelu Softmax LogSoftmax"
    return {name: ([x], {}) for name in unary.split()} | {
        "Attention": ([x, x.swapaxes(2, 3), x, []], {}),
        "AvgPool": ([x], {"ksize": [1, 2, 2, 1], **same}),
        "Conv2D": ([x, dense], same),
        "DepthwiseConv2dNative": ([x, depthwise], same),
        "Elementwise": ([[x]], {"program": ["Square 0"]}),
        "FusedBatchNorm": ([x, *[vector] * 4], {"is_training": False}),
        "FusedBatchNormV3": ([x, *[vector] * 4], {"is_training": False}),
        "FusedConv2D": ([x, []], {"filter": dense, "bias": vector, **same}),
        "FusedDepthwiseConv2D": ([x, []], {"filter": depthwise, "bias": vector, **same}),
        "FusedMatMul": ([x, []], {"weights": normal(64, 64), "bias": vector}),
        "LayerNorm": ([x], {"scale": vector, "offset": vector, "epsilon": 0.01}),
        "MaxPool": ([x], {"ksize": [1, 2, 2, 1], **same}),
        "QuantisedMatMul": ([x, []], {"weights": integers, "scales": vector, "bias": vector}),
        "Recurrence": ([x[0], [x[1, 0]]], {"cell": "RNN", "r": normal(64, 64) / 16}),
    }


def without(loop):
    def address(name, *variant, original=loader.address):
        if loop in (name, None):
            raise loader.Unavailable
        return original(name, *variant)

    return mock.patch.object(loader, "address", address)


OPS = [*registry, *fused.registry]
TUNED = [op for op in OPS if any(".fast." in k.origin.module for k in op.kernels)]


@pytest.mark.parametrize("op", TUNED, ids=lambda op: op.name)
def test_every_tuned_kernel_can_do_without_its_loops(op):
    inputs, attrs = large_calls()[op.name]

    def call(*inputs):
        result = op(*inputs, **attrs)
        return result[0] if isinstance(result, tuple) else result

    first = inputs[0][0] if op.name == "Elementwise" else inputs[0]
    with of.Graph() as graph:
        x = of.placeholder("float32", first.shape)
        y = call([x] if op.name == "Elementwise" else x, *inputs[1:])
    feeds = {x: first}
    with without(None):
        eager, planned = natively(call, *inputs), natively(of.Session(graph).run, y, feeds)
    expected, loops = natively(of.Session(graph).run, y, feeds)
    assert loops
    for found, their_loops in (eager, planned):
        assert not their_loops
        assert_agrees(found, expected)


def test_a_loop_may_turn_out_to_be_missing_in_the_middle_of_a_call():
    """Winograd's method gives up on NaN, and only then is the loop that mends it asked for."""
    (x, _), attrs = large_calls()["FusedConv2D"]
    with of.Graph() as graph:
        images = of.placeholder("float32", x.shape)
        y = fused.FusedConv2D(images, [], **attrs)
    with without("winograd.mend"):
        found, loops = natively(of.Session(graph).run, y, {images: spoilt(x)})
    expected, all_loops = natively(of.Session(graph).run, y, {images: spoilt(x)})
    assert "winograd.convolve" in loops
    assert set(all_loops) - set(loops) == {"winograd.mend"}
    assert_agrees(found, expected)
