"""The calls that `check_op` makes, from a declaration or from samples."""

import numpy as np
import pytest

import opforge as of
from planted import declare, failures, only_failure, with_kernel


def calls_of(op, kernel=lambda x, *rest, **attrs: x, **options):
    """The inputs and attrs of every call that the op's kernel gets."""
    calls = []

    @op.kernel
    def record(*inputs, **attrs):
        calls.append((inputs, attrs))
        return kernel(*inputs, **attrs)

    of.check_op(op, **options)
    return calls


def test_every_dtype_meets_every_edge_shape():
    calls = calls_of(declare(types="bfloat16, float, int8, bool, string, complex64, qint8, int4"))
    seen = {(str(attrs["T"]), x.shape) for (x,), attrs in calls}
    for dtype in ("bfloat16", "float32", "int8", "bool", "string", "complex64", "qint8", "int4"):
        assert {(dtype, ()), (dtype, (0,)), (dtype, (1,)), (dtype, (2, 3))} <= seen


def test_patterns_are_obeyed_and_each_size_meets_its_edges():
    op = declare("x: T[n, 2, k]", "w: T[m, n]", attrs=["k: int >= 1 = 5"], outputs=["y: T"])
    shapes = {(x.shape, w.shape, attrs["k"]) for (x, w), attrs in calls_of(op)}
    assert all(x == (w[1], 2, k) for x, w, k in shapes)
    assert {0, 1} <= {w[0] for _, w, _ in shapes} & {w[1] for _, w, _ in shapes}
    assert {k for *_, k in shapes} == {1, 5}


def test_batches_are_broadcast():
    calls = calls_of(declare("a: T[...]", "b: T[...]"), lambda a, b, **_: a + b)
    assert {((), (2, 3)), ((2, 3), (2, 1))} <= {(a.shape, b.shape) for (a, b), _ in calls}


def test_the_seed_decides_the_inputs():
    def values(seed):
        return [x.tolist() for (x,), _ in calls_of(declare(), seed=seed)]

    assert values(1) == values(1) != values(2)


@pytest.mark.parametrize(
    "kind",
    [
        *("int", "float", "bool", "string", "type", "shape", "tensor", "func"),
        *(f"list({kind})" for kind in ("int", "float", "bool", "string", "type", "shape")),
        *("list(tensor)", "list(func)", "list({'p', 'q'}) >= 5", "list(int < -9) >= 3 <= 3"),
        *("int >= 100", "int < -100", "float > 7 < 7.5", "float < -100", "int32 > 0"),
    ],
)
def test_a_required_attr_of_any_kind_is_made_up_and_printed(kind):
    only_failure(with_kernel(lambda x, from_: 1 / 0, attrs=[f"from: {kind}"]), "crash")


@pytest.mark.parametrize("dtype", ["string", "bool", "complex64", "bfloat16", "qint8", "uint4"])
def test_an_input_of_any_dtype_is_printed(dtype):
    only_failure(with_kernel(lambda x: 1 / 0, "x: T[2, n]", types=dtype, outputs=[]), "crash")


def test_a_failing_case_is_shrunk():
    op = with_kernel(lambda x: np.linalg.inv(x), "x: T[..., n, n]", outputs=["y: T[..., n, n]"])
    assert "(x=np.array([[[[0.0]]]], 'float32')," in only_failure(op, "crash").reproduction


def test_values_that_are_not_finite_are_printed():
    sample = np.array([np.nan, -np.inf, -0.0], np.float32)
    failure = only_failure(with_kernel(lambda x: 1 / 0), "crash", samples=[sample])
    assert "[np.nan, -np.inf, -0.0]" in failure.reproduction


def test_a_bound_that_would_make_a_huge_output_is_left_alone():
    op = declare(attrs=["k: int >= 0 <= 1000000000000"], outputs=["y: T[k]"])
    calls = calls_of(op, lambda x, k, T: np.zeros(k, T))
    assert {attrs["k"] for _, attrs in calls} == {0, 2}


def test_shape_functions_and_checks_filter_guesses():
    def shape(x, filter, *, window):
        if (x.rank, filter.rank) != (4, 1) or len(window) != 3:
            raise ValueError("no")
        return x

    op = declare("x: T", "filter: T", attrs=["window: list(int)"], outputs=["y: T"])
    calls = calls_of(op.shape_fn(shape))
    assert {(x.ndim, filter.ndim) for (x, filter), _ in calls} == {(4, 1)}
    assert any(x.size == 0 for (x, _), _ in calls)


def test_an_input_that_the_shape_depends_on():
    def shape(x, axis, *, axis_value):
        return None if axis_value is None else x[:axis_value] + x[axis_value + 1 :]

    def has_axis(x, axis, *, axis_value):
        return axis_value < x.rank

    op = declare("x: T", "axis: int32[]", outputs=["y: T"]).shape_fn(shape).check(has_axis)
    calls = calls_of(op, lambda x, axis, **_: x.sum(int(axis)))
    assert {int(axis) for (_, axis), _ in calls} >= {0, 1}


def test_lists_meet_their_shortest_and_longest_length():
    op = declare("xs: N * T[n]", attrs=["N: int >= 1 <= 5"], outputs=["ys: N * T[n]"])
    assert {len(xs) for (xs,), _ in calls_of(op)} == {1, 2, 3, 5}


def test_a_list_of_types_is_mixed():
    op = of.register_op("Many").attr("T: list({float, int32})").input("xs: T").output("ys: T")
    assert ("float32", "int32") in [attrs["T"] for _, attrs in calls_of(op)]


def test_an_op_with_no_inputs():
    op = of.register_op("Zeros").attr("shape: shape").attr("dtype: {float, int32}")
    calls = calls_of(op.output("y: dtype"), lambda shape, dtype: np.zeros(shape.dims, dtype))
    assert {str(attrs["dtype"]) for _, attrs in calls} == {"float32", "int32"}


def test_a_ref_input_may_be_written_and_is_compared():
    def add_to(total, x, factor=1):
        total += factor * x
        return x

    op = with_kernel(add_to, "total: Ref(T[n])", "x: T[n]", outputs=["y: T[n]"])
    assert of.check_op(op).ok
    op.kernel(lambda total, x: add_to(total, x, 2), label="other")
    assert "Ref input total" in only_failure(op, "kernels").message


def test_strings_are_compared_as_text():
    def each(function):
        return np.vectorize(function, otypes=[object])

    op = with_kernel(lambda x: each(str.upper)(x), types="string")
    op.kernel(lambda x: each(lambda s: s.upper().encode())(x), label="bytes")
    assert of.check_op(op).ok
    op.kernel(lambda x: each(str.title)(x), label="title")
    only_failure(op, "kernels")


X, INDEX = np.float32([[1, 2], [3, 4]]), np.int32([1, 1, 0])


def gather():
    attrs = ["mode: {'raise', 'clip'} = 'raise'"]
    inputs = "x: T[n, d]", "index: int32[m]"
    return declare(*inputs, types="float, double, int8", attrs=attrs, outputs=["y: T[m, d]"])


def take(x, index, mode, T=None):
    return np.take(x, index, axis=0, mode=mode)


def test_a_crash_on_made_up_inputs_suggests_samples():
    op = gather()
    op.kernel(take)
    assert "give samples" in only_failure(op, "crash").message


@pytest.mark.parametrize(
    "samples",
    [
        [(X, INDEX)],
        [[X, INDEX]],
        (X, INDEX),
        [{"x": X, "index": INDEX}],
        {"x": X, "index": INDEX},
        [(X, {"index": INDEX})],
        [((X, INDEX), {})],
        [(X.tolist(), INDEX.tolist())],
        [(of.Tensor(X), of.Tensor(INDEX))],
        iter([(X, INDEX)]),
    ],
)
def test_a_sample_in_any_form_meets_each_dtype_and_enum_value(samples):
    calls = calls_of(gather(), take, samples=samples)
    assert {str(attrs["T"]) for _, attrs in calls} == {"float32", "float64", "int8"}
    assert {attrs["mode"] for _, attrs in calls} == {"raise", "clip"}
    assert all(np.array_equal(x, X) and np.array_equal(i, INDEX) for (x, i), _ in calls)


@pytest.mark.parametrize("samples", [X, [X], [(X,)], [[X]], [X.tolist()], [of.Tensor(X)]])
def test_a_sample_for_one_input(samples):
    assert {x.shape for (x,), _ in calls_of(declare(), samples=samples)} == {(2, 2)}


@pytest.mark.parametrize("samples", [[[X, X, X]], [(X, X, X)], [([X, X, X],)]])
def test_a_sample_for_one_list(samples):
    op = declare("xs: N * T", attrs=["N: int"], outputs=["ys: N * T"])
    assert {len(xs) for (xs,), _ in calls_of(op, samples=samples)} == {3}


def test_an_attr_that_a_sample_sets_is_not_varied():
    op = gather().sample([[0.5]], [0], mode="clip")
    assert {attrs["mode"] for _, attrs in calls_of(op, take)} == {"clip"}
    assert of.check_op(op).notes[:2] == ("no case had T = int8", "no case had mode = 'raise'")


def test_samples_that_are_passed_replace_those_of_the_op():
    op = declare().sample([1.0])
    assert {x.shape for (x,), _ in calls_of(op, samples=[X])} == {(2, 2)}


def test_a_required_attr_that_a_sample_leaves_out_is_made_up():
    calls = calls_of(declare(attrs=["mode: {'a', 'b'}"]), samples=[X])
    assert {attrs["mode"] for _, attrs in calls} == {"a", "b"}


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([(X, INDEX), (X, X)], "Planted: sample 1 is not a valid call: input index is float32"),
        ([(X, INDEX, "clip", 3)], "too many positional arguments"),
        ([{"x": X, "indx": INDEX}], "indx"),
        ([X], "no value was given for input 'index"),
        (3, "samples is a list"),
    ],
)
def test_a_bad_sample_is_refused(samples, message):
    with pytest.raises(of.ValidationError, match=message):
        calls_of(gather(), take, samples=samples)


def test_a_large_sample_is_referred_to_and_not_printed():
    op = with_kernel(lambda x: x[:900], "x: T[n]", outputs=["y: T[n]"])
    found = failures(op, samples=[X[0], np.ones(1000, np.float32)])
    assert found["outputs"].reproduction.endswith("samples=[samples[1]])")
