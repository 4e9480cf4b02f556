"""A saved Assert or CheckNumerics makes the run fail, in ONNX Runtime and once loaded again."""

import numpy as np
import pytest

import opforge as of
from onnx_models import assert_same, runtime
from opforge.formats.onnx.model import MAX_NESTING

ops, Assert = of.ops, of.get_op("Assert")


def guarded(x):
    with of.control_dependencies([Assert(ops.all(x > 0, 0), ["negative", x], name="guard")]):
        return x + 1


def only_for_its_effect(x):
    """As TensorFlow writes an assertion: a branch whose result nothing reads."""
    branch = of.cond(ops.all(x > 0, 0), lambda: x, lambda: guarded(x))
    with of.control_dependencies([branch.node]):
        return x + 1


def in_a_decomposition(x):
    op = (
        of.register_op("Guarded", registry=of.Registry()).input("x: float[n]").output("y: float[n]")
    )
    op.decomposition(guarded)
    return ops.shape(op(x))


def in_a_loop(x):
    return of.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, guarded(y)), (0, x))[0]


def runners(build, path):
    with of.Graph() as graph:
        ops.identity(build(of.placeholder("float32", [2], "x")), name="y")
    of.save_graph(graph, path, outputs=["y"])
    return of.Session(graph), runtime(path), of.Session(of.load_graph(path))


@pytest.mark.parametrize(
    "build",
    [
        guarded,
        only_for_its_effect,
        in_a_decomposition,
        in_a_loop,
        lambda x: guarded(x)[:0],
        lambda x: ops.shape(guarded(x)),
        lambda x: of.trace(guarded, ("float32", [2]))(x),
        lambda x: ops.check_numerics(ops.sqrt(x), "root"),
        lambda x: ops.check_numerics(ops.cast(1 / (x + 1), "float16"), "quotient"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_check_is_kept(build, tmp_path):
    original, theirs, loaded = runners(build, tmp_path / "m.onnx")
    good, bad = {"x": np.float32([1, 4])}, {"x": np.float32([1, -1])}
    for runner in theirs, loaded:
        assert_same(runner.run(["y"], good), original.run(["y"], good), 1e-3)
    with pytest.raises(Exception, match="check_failed"):
        theirs.run(["y"], bad)
    with pytest.raises(of.OpForgeError, match=r"check_failed|GatherV2 \(node 'Guarded"):
        loaded.run(["y"], bad)


def test_a_check_that_is_not_reached_does_not_fail(tmp_path):
    def build(x):
        y = of.cond(x[0] > 0, lambda: guarded(x), lambda: x)
        return of.while_loop(lambda y: y[0] > 0, lambda y: (guarded(y) - 9,), (y,))[0]

    for runner in runners(build, tmp_path / "m.onnx"):
        assert runner.run(["y"], {"x": np.float32([-1, -2])})[0].tolist() == [-1, -2]


def test_a_check_that_no_output_can_wait_for_is_refused(tmp_path):
    with of.Graph() as graph:
        x = of.placeholder("float32", [], "x")
        guard = Assert(x > 0, [x])
    with pytest.raises(of.FormatError, match="checks need an output"):
        of.save_graph(graph, tmp_path / "m.onnx", outputs=[x, guard])


def nested(depth, x):
    return of.cond(x[0] > 0, lambda: nested(depth - 1, x), lambda: x) if depth else x * x


def test_what_is_nested_too_deeply_to_load_is_not_saved(tmp_path):
    for runner in runners(lambda x: nested(MAX_NESTING, x), tmp_path / "m.onnx"):
        assert runner.run(["y"], {"x": np.float32([2, 3])})[0].tolist() == [4, 9]
    for depth in MAX_NESTING + 1, 32:
        with pytest.raises(of.FormatError, match=f"nested over {MAX_NESTING} deep"):
            runners(lambda x, depth=depth: nested(depth, x), tmp_path / "deep.onnx")
    assert not (tmp_path / "deep.onnx").exists()
