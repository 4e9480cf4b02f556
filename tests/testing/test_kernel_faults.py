"""Each test plants one fault in a kernel or a declaration."""

import itertools

import array_api_strict as xp
import numpy as np
import pytest
from numpy import empty_like

import opforge as of
import strict_device  # noqa: F401 (registers the device)
from planted import declare, failures, only_failure, with_kernel


@pytest.mark.parametrize(
    "is_affected",
    [
        lambda x: x.ndim == 0,
        lambda x: x.size == 0,
        lambda x: x.shape == (1,),
        lambda x: x.size > 32,
        lambda x: x.size > 1 and not x.any(),
        lambda x: x.size > 1 and (x < 0).all(),
        lambda x: x.dtype == np.int8 and x.size == 0,
    ],
)
def test_a_wrong_dtype_for_only_some_inputs(is_affected):
    op = with_kernel(lambda x: x.astype("float64") if is_affected(x) else x, types="float, int8")
    assert "returned float64" in only_failure(op, "outputs").message


def test_a_sum_that_widens_integers():
    op = with_kernel(lambda x: x.sum(-1), "x: T[..., d]", types="float, int32")
    assert "returned int64" in only_failure(op, "outputs").message


def test_a_wrong_shape_for_only_some_inputs():
    op = with_kernel(lambda x: np.squeeze(x), "x: T[n, m]", outputs=["y: T[n, m]"])
    assert "returned shape" in only_failure(op, "outputs").message


@pytest.mark.parametrize("spec", ["x: T[...]", "x: T[n]", "x: T[_, 2]", "x: T"])
def test_a_crash_on_empty_input(spec):
    failure = only_failure(with_kernel(lambda x: x - x.max(), spec, outputs=["y: T"]), "crash")
    assert "zero-size array" in failure.message
    assert failure.reproduction.startswith("of.get_op('Planted')(x=np.zeros((")


@pytest.mark.parametrize(
    ("spec", "bad"),
    [
        ("k: {'a', 'b', 'c'} = 'a'", "c"),
        ("k: bool = false", True),
        ("k: int >= 1 <= 9 = 4", 1),
        ("k: int > 1 < 9 = 4", 8),
        ("k: float >= 0 <= 1 = 0.5", 1.0),
        ("k: float > 0 = 0.5", 5e-324),
        ("k: list(int >= -7) = [1, 2]", (-7, -7)),
        ("k: list(int) >= 1 = [1, 2]", (1,)),
    ],
)
def test_a_crash_at_one_attr_value(spec, bad):
    op = with_kernel(lambda x, k: x * (1 // (k != bad)), attrs=[spec])
    assert "ZeroDivisionError" in only_failure(op, "crash").message


def test_a_crash_at_one_mixture_of_dtype_attr_and_shape():
    def kernel(x, flag):
        return x[0] if flag and x.dtype == np.int32 and x.ndim == 0 else x

    only_failure(with_kernel(kernel, types="float, int32", attrs=["flag: bool = false"]), "crash")


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x: x.ravel(order="K").reshape(x.shape),
        lambda x: (
            np.lib.stride_tricks.as_strided(x, strides=np.empty_like(x).strides).copy()
            if min(x.strides, default=1) > 0
            else x
        ),
        lambda x: np.frombuffer(x, x.dtype).reshape(x.shape) if x.size else x,
        lambda x: -x if min(x.strides, default=1) < 0 else x,
    ],
    ids=["order", "gaps", "crash", "negative strides"],
)
def test_a_result_that_depends_on_layout(kernel):
    assert "memory layout" in only_failure(with_kernel(kernel), "layout").message


def test_a_kernel_that_needs_its_inputs_to_be_laid_out_alike():
    def kernel(a, b):
        order = "F" if a.flags.f_contiguous else "C"
        return (a.ravel(order) + b.ravel("A")).reshape(a.shape, order=order)

    op = with_kernel(kernel, "a: T[n, m]", "b: T[n, m]", outputs=["y: T[n, m]"])
    assert "in different orders" in only_failure(op, "layout").message


def test_writing_to_an_input():
    op = with_kernel(lambda x: np.negative(x, out=x))
    assert "read-only" in only_failure(op, "writes").message


@pytest.mark.parametrize("force", [lambda x: x.setflags(write=True) or x, lambda x: x.base])
def test_writing_to_an_input_by_force(force):
    def kernel(x, z):
        force(z)[...] = 7
        return x.copy()

    op = with_kernel(kernel, "x: T[...]", "z: T[]")
    assert "wrote to input z" in only_failure(op, "writes").message


def test_writing_cannot_harm_a_sample():
    sample = np.ones(3, np.float32)
    only_failure(with_kernel(lambda x: x.base.fill(0) or x), "writes", samples=[sample])
    assert sample.tolist() == [1, 1, 1]


def test_writing_on_a_device_that_cannot_prevent_it():
    op = with_kernel(lambda x: x + 1)
    op.kernel(lambda x: x.__iadd__(1), device="strict")
    assert "on strict wrote to input x" in only_failure(op, "writes").message


def noisy(x):
    return x + np.random.default_rng().random(x.shape, np.float32)


def test_random_results_from_an_op_not_marked_stateful():
    assert ".stateful()" in only_failure(with_kernel(noisy), "determinism").message


def test_a_stateful_op_may_give_what_it_likes():
    op = declare().stateful().batched()
    op.kernel(noisy)
    assert of.check_op(op).ok


def test_state_in_a_class_kernel():
    class Counting(of.OpKernel):
        def __init__(self, ctx):
            self.calls = itertools.count()

        def compute(self, ctx):
            ctx.set_output(0, ctx.input(0) + next(self.calls))

    only_failure(with_kernel(Counting), "determinism")


def test_a_kernel_that_reuses_its_output():
    buffer = np.zeros(3, np.float32)
    op = with_kernel(lambda x: np.add(x, 1, out=buffer), "x: T[3]", outputs=["y: T[3]"])
    assert "the same memory" in only_failure(op, "determinism").message


def skips_last(x):
    y = np.empty(x.shape, x.dtype)
    y.flat[:-1] = x.flat[:-1]
    return y


def skips_negatives(x):
    np.zeros_like(x)  # leaves a clean block for the allocator to hand out next
    y = np.empty_like(x)
    y[x > 0] = x[x > 0]
    return y


class SkipsAll(of.OpKernel):
    def compute(self, ctx):
        ctx.allocate_output(0, ctx.input(0).shape)


@pytest.mark.parametrize("types", ["float", "int32", "bool", "bfloat16"])
@pytest.mark.parametrize("kernel", [skips_last, skips_negatives, SkipsAll])
def test_uninitialised_output(kernel, types):
    assert "uninitialised" in only_failure(with_kernel(kernel, types=types), "determinism").message
    assert np.empty_like is empty_like


@pytest.mark.parametrize(
    "kernel", [lambda x: empty_like(x), lambda x: np.ndarray(x.shape, x.dtype)]
)
def test_uninitialised_output_from_other_allocators(kernel):
    assert "determinism" in failures(with_kernel(kernel))


@pytest.mark.parametrize(
    "options", [{"label": "fast"}, {"priority": -1}, {"priority": 1}, {"T": "double"}]
)
def test_two_kernels_that_disagree(options):
    op = with_kernel(lambda x: x * 2, types="float, double")
    op.kernel(lambda x: x * 2.002, **options)
    assert "disagrees with kernel" in failures(op)["kernels"].message


def test_a_crash_in_a_kernel_that_only_a_label_reaches():
    op = with_kernel(lambda x: x)
    op.kernel(lambda x: x[0], label="fast")
    assert "crash" in failures(op)


def test_a_general_kernel_need_not_manage_what_a_narrower_one_takes_over():
    op = with_kernel(np.rint, types="float, int32")
    op.kernel(lambda x: x, T="int32")
    assert of.check_op(op).ok


def test_kernels_that_fit_equally_well():
    op = declare(types="float, double, int32")
    op.kernel(lambda x: x, T=["float", "double"])
    op.kernel(lambda x: x, T=["double", "int32"])
    with pytest.raises(AssertionError, match="2 kernels that fit"):
        of.check_op(op)


def test_two_devices_that_disagree():
    op = with_kernel(np.sin, types="float, bfloat16")
    op.kernel(xp.sin, device="strict")
    assert of.check_op(op).ok
    op.kernel(xp.tanh, device="strict", replace=True)
    assert "on strict disagrees" in only_failure(op, "kernels").message


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("float", "double"),
        ("half", "float"),
        ("bfloat16", "double"),
        ("int32", "int64"),
        ("uint8", "int32"),
        ("int32", "float"),
        ("complex64", "complex128"),
    ],
)
def test_two_dtypes_that_disagree(ours, theirs):
    op = declare(types=f"{ours}, {theirs}")
    op.kernel(lambda x: x + x.dtype.type(3), T=ours)
    op.kernel(lambda x: x + x.dtype.type(2), T=theirs)
    only_failure(op, "dtypes")


def test_a_graph_that_infers_another_shape():
    op = declare("x: T[n]", outputs=["y: T"]).shape_fn(lambda x: [x[0] or 0])
    op.kernel(lambda x: x)
    assert "inference gives output y the shape [0]" in only_failure(op, "graph").message


def test_a_graph_that_gives_other_values():
    instances = itertools.count()

    class Numbered(of.OpKernel):
        def __init__(self, ctx):
            self.number = next(instances)

        def compute(self, ctx):
            ctx.set_output(0, ctx.input(0) + self.number)

    assert "disagrees with an eager call" in only_failure(with_kernel(Numbered), "graph").message


@pytest.mark.parametrize(
    ("spec", "kernel"),
    [
        ("T[..., d]", lambda x: x - x.sum()),
        ("T[..., d]", lambda x: np.cumsum(x, axis=0)),
        ("T[c, ...]", lambda x: np.flip(x, axis=-1)),
    ],
)
def test_batched_claimed_but_untrue(spec, kernel):
    op = declare(f"x: {spec}", outputs=[f"y: {spec}"]).batched()
    op.kernel(kernel)
    only_failure(op, "batched")


def test_a_batched_op_that_fails_on_one_position():
    op = declare().batched()
    op.kernel(lambda x: x + 0 * x[1])
    assert "fails alone" in only_failure(op, "batched", samples=[[1.0, 2.0]]).message


def test_commutative_claimed_but_untrue():
    op = declare("a: T[...]", "b: T[...]").commutative()
    op.kernel(np.subtract)
    assert "exchanging a and b" in only_failure(op, "commutative").message


def test_aggregate_claimed_but_untrue():
    op = declare("xs: N * T[n]", attrs=["N: int >= 1"], outputs=["y: T[n]"]).aggregate()
    op.kernel(lambda xs: sum(xs[:2]))
    assert "exchanging xs[0] and xs[2]" in only_failure(op, "aggregate").message


def test_independent_faults_are_all_reported():
    op = declare("a: T[...]", "b: T[...]").commutative().batched()
    op.kernel(lambda a, b: a - b + a.max())
    assert set(failures(op)) == {"crash", "commutative", "batched"}
