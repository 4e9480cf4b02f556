"""What inference makes of sizes that are unknown, named or dependent on the data."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opforge as of
from declaring import both_ways, declare, raises

ops = of.ops


def infer(function, *shapes):
    with of.Graph():
        return function(*(of.placeholder("float", shape) for shape in shapes)).shape.named_dims


def shaped(*patterns):
    *inputs, output = patterns
    args = [f"{name}: float{pattern}" for name, pattern in zip("xwv", inputs, strict=False)]
    return declare(inputs=args, outputs=[f"y: float{output}"])


def test_a_name_reads_as_none():
    shape = of.Shape(["batch", 8])
    assert (shape[0], shape.dims, list(shape), shape.is_known) == (
        None,
        (None, 8),
        [None, 8],
        False,
    )
    assert shape == [None, 8] == of.Shape([None, 8]) == ["batch", 8]
    assert (str(shape), pickle.loads(pickle.dumps(shape)).named_dims) == (
        "[batch, 8]",
        ("batch", 8),
    )


@pytest.mark.parametrize("name", ["", "8", "?", "None", "a\x1b"])
def test_what_is_no_name(name):
    with raises(of.ValidationError, "or if unknown None or a name"):
        of.Shape([name])


def test_shapes_that_differ_only_in_names_are_different_attrs():
    with of.Graph():
        shapes = [of.placeholder("float", of.Shape([size])).shape for size in ("a", "b", None)]
    assert [shape.named_dims for shape in shapes] == [("a",), ("b",), (None,)]


@pytest.mark.parametrize(
    ("function", "shapes", "expected"),
    [
        (ops.add_v2, (["b", 8], ["b", 1]), ("b", 8)),
        (ops.add_v2, (["b", 8], [8]), ("b", 8)),
        (ops.add_v2, (["b", 8], ["c", 8]), (None, 8)),  # either may be 1
        (ops.add_v2, (["b", 8], [None, 8]), (None, 8)),
        (ops.mat_mul, (["b", 8], [8, "c"]), ("b", "c")),
        (lambda x: ops.sum(x, 1), (["b", "t", 8],), ("b", 8)),
        (lambda x: ops.transpose(x, [1, 0]), (["b", "t"],), ("t", "b")),
        (lambda x: ops.transpose(x, of.placeholder("int32", [2])), (["b", "t"],), (None, None)),
        (lambda x: ops.reshape(x, [-1, 8]), (["b", 2, 4],), ("b", 8)),
        (lambda x: ops.reshape(x, [-1, 4]), (["b", 2, 4],), (None, 4)),
        (lambda x: ops.concat_v2([x, x], 1), (["b", "t"],), ("b", None)),
        (
            lambda x, w: ops.conv2d(x, w, [1] * 4, "VALID"),
            (["b", 5, 5, 3], [2, 2, 3, 7]),
            ("b", 4, 4, 7),
        ),
        (
            lambda x: ops.max_pool(x, [1, 2, 2, 1], [1, 2, 2, 1], "VALID"),
            (["b", "h", "w", 3],),
            ("b", None, None, 3),
        ),
        (shaped("[n]", "[n]", "[n, n + 1]"), ([None], ["b"]), ("b", None)),
        (shaped("[n]", "[n]", "[m]", "[m]"), (["b"], [4], ["b"]), (4,)),
    ],
)
def test_names_pass_through_ops(function, shapes, expected):
    assert infer(function, *shapes) == expected


def test_one_name_cannot_be_two_numbers():
    with raises(of.ValidationError, "input x has shape [b, b], but must be [3, 4]"):
        infer(shaped("[3, 4]", "[]"), ["b", "b"])


def test_feeds_must_agree_on_a_name():
    with of.Graph() as graph:
        x, w = (
            of.placeholder("float", ["batch", 2], "x"),
            of.placeholder("float", ["batch", 1], "w"),
        )
        y = x + w
    session = of.Session(graph)
    for rows in (3, 1):
        assert session.run(y, {x: [[1, 2]] * rows, w: [[1]] * rows}).shape == (rows, 2)
    with raises(of.ValidationError, "feed for 'w:0'", "'batch' is 3 in the feed for 'x:0'"):
        session.run(y, {x: [[1, 2]] * 3, w: [[1]]})


@pytest.mark.parametrize("shape", [None, [None, 2], ["b", 2], [1, 2]])
@pytest.mark.parametrize("rule", ["shape_fn", "check"])
def test_a_misspelt_attribute_is_reported(shape, rule):
    with raises(of.ValidationError, "has no attribute 'rnak'"):
        infer(getattr(shaped("", ""), rule)(lambda x: [1] * x.rnak), shape)


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda x: [x[0] * 2, x.rnak], "rnak"), (lambda x: [x[0] * 2, np.prodd(x)], "prodd")],
)
def test_so_is_one_that_only_a_size_leads_to(function, message):
    with raises(of.ValidationError, "AttributeError", message):
        infer(shaped("", "").shape_fn(function), [None, 2])


def test_other_sizes_survive_a_division():
    op = shaped("", "").shape_fn(lambda x: [x[0], math.ceil(x[1] / 2), x[1] ** 2 * np.int64(2)])
    assert infer(op, [2, None]) == (2, None, None)


def test_a_type_error_that_no_size_would_cure_is_reported():
    with raises(of.ValidationError, "raised TypeError", "has no len()"):
        infer(shaped("", "").shape_fn(lambda x: [len(x.rank)]), [None, 2])


def test_a_failing_check_is_not_tried_with_made_up_sizes():
    seen = []
    with raises(of.ValidationError, "does not hold"):
        infer(
            shaped("", "").check(lambda x: seen.append(type(x[0]) is int) or x[1] == 3), [None, 2]
        )
    assert seen == [False, False]


def _narrowed(x):
    assert isinstance(x[0], int)
    return [x[0]]


def _needs_every_size(x):
    if not x.is_known:
        raise ValueError("it needs every size")
    return x


def _halving(x):
    size, steps = x[0], 0
    while size > 1:
        size, steps = size // 2, steps + 1
    return [steps]


FUNCTIONS = [
    _narrowed,
    _needs_every_size,
    _halving,
    lambda x: [None if x[0] is None else 2 * x[0], x[1]],
    lambda x: [x[0] * 2 - 1 if x[0] > 0 else 0, x[1] + 1],
    lambda x: [math.ceil(x[0] / 2)],
    lambda x: [int(np.prod(x.dims))],
    lambda x: np.array(x.dims, np.int64).tolist(),
    lambda x: [math.prod(x) // 2],
    lambda x: [max(x), min(x)],
    lambda x: [1] * x[0],
    lambda x: [{0: 1, 1: 1, 2: 4, 3: 9}[x[0]]],
    lambda x: [x[0].bit_length()],
    lambda x: [len(str(x[0] + 9))],
    lambda x: x.broadcast([x[1], 1]) if x[0] == x[1] and x[0] is not None else [None, None],
]


@pytest.mark.parametrize("function", FUNCTIONS)
@given(st.lists(st.integers(0, 3), min_size=2, max_size=2), st.lists(st.integers(0, 2), min_size=2))
def test_what_is_inferred_holds_for_the_real_sizes(function, sizes, hiding):
    op = shaped("", "").shape_fn(function)
    hidden = [(size, None, f"n{size}")[how] for size, how in zip(sizes, hiding, strict=False)]
    inferred, real = infer(op, hidden), infer(op, sizes)
    if inferred is not None:
        named = [int(size[1:]) if isinstance(size, str) else size for size in inferred]
        assert of.Shape(named).is_compatible_with(real)


@pytest.mark.parametrize(
    "check",
    [
        lambda x, w: x[0] == 100,
        lambda x, w: x[0] == w[0] and x[0] != 1,
        lambda x, w: x[0] in (50, 60),
        lambda x, w: x[0] % 7 == 0 and x[0] > 99,
        lambda x, w: x == w,
        lambda x, w: "x".join(map(str, x)) in ("1x2", "9x2"),
        lambda x, w: x.size == w.size,
        lambda x, w: x.is_known,
    ],
)
@pytest.mark.parametrize("shape", [None, [None, 2], ["b", 2]])
def test_a_check_that_some_size_would_pass_waits(check, shape):
    assert infer(shaped("", "", "[]").check(check), shape, [7, 2]) == ()


def test_a_check_waits_for_an_unknown_value():
    op = shaped("", "[]").check(lambda x, *, x_value: x_value == 3)
    assert infer(op, []) == ()


@both_ways
def test_arithmetic_on_an_input(call):
    op = shaped("[n + 1]", "[n, m]", "[min(n, m), max(n, 2 * m)]")
    op.kernel(lambda x, w: np.zeros((min(w.shape), max(len(w), 2 * w.shape[1])), np.float32))
    assert call(op, np.zeros(4, "f"), np.zeros((3, 2), "f")).shape == (2, 4)
    with raises(of.ValidationError, "input x has shape [3], but its size n + 1 must be 4 with n=3"):
        call(op, np.zeros(3, "f"), np.zeros((3, 2), "f"))


def test_arithmetic_on_an_input_waits_for_its_names():
    assert infer(shaped("[n + 1]", "[n]", "[n]"), [4], [None]) == (None,)


def sparse(kernel):
    outputs = ["offsets: int64[_k + 1]", "v: float[..., _k]", "i: int64[_k]"]
    op = declare(inputs=["x: float[..., n]"], outputs=outputs)
    op.kernel(kernel)
    return op


@both_ways
def test_outputs_share_a_size_that_depends_on_the_data(call):
    op = sparse(lambda x: (np.arange(1 + (x > 0).sum()), x[x > 0], np.flatnonzero(x > 0)))
    for x in ([1, -1, 2], [-1, -1, -1], [1, -1, -1]):
        assert len(call(op, np.float32(x)).i) == sum(item > 0 for item in x)


@both_ways
@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ((3, 2, 1), "shape [1] for output i, which must be [2], as _k is 2"),
        ((2, 2, 2), "shape [2] for output offsets, which must be [3], as _k is 2"),
    ],
)
def test_a_kernel_must_keep_to_a_shared_size(call, sizes, message):
    op = sparse(lambda x: (np.arange(sizes[0]), x[: sizes[1]], np.arange(sizes[2])))
    with raises(of.KernelError, message):
        call(op, np.ones(3, "f"))


def test_a_shared_size_is_that_of_one_node():
    op = sparse(lambda x: None)
    with of.Graph():
        first, second = (op(of.placeholder("float", [5])) for _ in range(2))
    assert first.v.shape == [None]
    assert first.v.shape.named_dims == first.i.shape.named_dims != second.i.shape.named_dims
