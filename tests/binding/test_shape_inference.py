import numpy as np
import pytest

import opforge as of
from declaring import both_ways, declare, raises


def infer(op, *shapes, **attrs):
    with of.Graph():
        return op(*(of.placeholder("double", shape) for shape in shapes), **attrs).shape


def shaped(*patterns, attrs=()):
    *inputs, output = patterns
    args = [f"{name}: double{pattern}" for name, pattern in zip("xw", inputs, strict=False)]
    return declare(attrs=attrs, inputs=args, outputs=[f"y: double{output}"])


@pytest.mark.parametrize(
    ("patterns", "shapes", "expected"),
    [
        (("[..., d]", "[d]", "[..., d]"), ([5, None], [8]), [5, 8]),
        (("[..., d]", "[d]", "[..., d]"), (None, [8]), None),
        (("[..., d]", "[d]", "[..., d]"), ([1, 0, 10], None), [1, 0, 10]),
        (("[n, d]", "[d]", "[n, d]"), (None, [8]), [None, 8]),
        (("[..., n, k]", "[..., k, m]", "[..., n, m]"), ([7, 1, 2, 3], [4, 3, 5]), [7, 4, 2, 5]),
        (("[...]", "[...]", "[...]"), ([None, None, 1], [3, 1, None]), [3, None, None]),
        (("[n, ..., 4]", "[]", "[..., 2 * n + 1, _]"), ([3, 6, 4], []), [6, 7, None]),
    ],
)
def test_patterns(patterns, shapes, expected):
    assert infer(shaped(*patterns), *shapes) == of.Shape(expected)


@both_ways
@pytest.mark.parametrize(
    ("patterns", "shapes", "message"),
    [
        (("[..., d]", "[d]", "[d]"), ([2, 8], [7]), "d is 8 in x but 7 in w"),
        (("[n]", "[n]", "[n]"), ([0], [1]), "n is 0 in x but 1 in w"),
        (("[n, 4]", "[n]"), ([2, 3],), "input x has shape [2, 3], but must be [n, 4]"),
        (("[..., d]", "[d]"), ([],), "of rank 1 or more"),
        (("[...]", "[...]", "[...]"), ([2], [3]), "'...' is [2] in x and [3] in w"),
        (("[n]", "[n - 2]"), ([1],), "negative size: n - 2 with n=1"),
        (("[n]", "[4 // n]"), ([0],), "divides by zero"),
    ],
)
def test_mismatches(call, patterns, shapes, message):
    with raises(of.ValidationError, "My: ", message):
        call(shaped(*patterns), *map(np.zeros, shapes))


def test_an_int_attr_gives_a_size():
    op = shaped("[k]", "[2 * k]", attrs=["k: int"])
    assert infer(op, None, k=3) == [6]
    with raises(of.ValidationError, "k is 3 as an attr but 2 in x"):
        infer(op, [2], k=3)


def test_what_was_unknown_is_checked_when_it_runs():
    op = shaped("[d]", "[d]", "[d]")
    op.kernel(lambda x, w: x * w)
    with of.Graph() as graph:
        x = of.placeholder("double", [None])
        y = op(op(x, np.ones(2), name="scale"), np.ones(2))
    session = of.Session(graph)
    assert session.run(y, {x: [3, 4]}).tolist() == [3, 4]
    with raises(of.ValidationError, "My (node 'scale'): d is 1 in x but 2 in w", __file__[-23:]):
        session.run(y, {x: [3]})


def test_a_shape_function_adds_to_the_patterns():
    op = shaped("[n]", "[n, _]", attrs=["k: int"]).shape_fn(lambda x, *, k: [None, k * k])
    assert infer(op, [2], k=3) == [2, 9]


def test_a_shape_function_sees_constants_and_real_values():
    op = declare(inputs=["size: int32[]"], outputs=["y: double"])
    op.shape_fn(lambda size, *, size_value: [None if size_value is None else int(size_value)])
    op.kernel(lambda size: np.zeros(min(size, 3)))
    with of.Graph():
        assert (op(2).shape, op(of.placeholder("int32")).shape) == ([2], [None])
    assert op(np.array(3, np.int32)).shape == (3,)
    with raises(of.KernelError, "shape [3] for output y, which must be [4]"):
        op(np.array(4, np.int32))


@pytest.mark.parametrize(("shape", "known"), [(None, None), ([None, 3], [None, 6])])
def test_a_shape_function_that_needs_sizes_waits_for_them(shape, known):
    op = shaped("", "").shape_fn(lambda x: [2 * size for size in x])
    assert (infer(op, shape), infer(op, [2])) == (of.Shape(known), [4])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.with_rank(2), "shape [2] must have rank 2"),
        (lambda x: {}["k"], "raised KeyError('k')"),
        (lambda x: [-1], "returned [-1]"),
        (lambda x: [3], "the shape [3], but its pattern gives [2]"),
    ],
)
def test_a_failing_shape_function(function, message):
    with raises(of.ValidationError, "My: ", message):
        infer(shaped("[n]", "[n]").shape_fn(function), [2])


def _raising_check(x, *, low, high):
    if low > high:
        raise ValueError("low is above high")


@both_ways
@pytest.mark.parametrize(
    ("check", "message"),
    [
        (_raising_check, "low is above high"),
        (lambda low, high: low <= high, "the check <lambda> at "),
        (lambda *, low, high: None if low <= high else "swap them", "swap them"),
    ],
)
def test_checks(call, check, message):
    op = shaped("", "", attrs=["low: int", "high: int"]).check(check)
    op.kernel(lambda x: x)
    assert call(op, np.ones(()), 1, 2) == 1
    with raises(of.ValidationError, "My: ", message):
        call(op, np.ones(()), 2, 1)


def test_inference_is_cached():
    calls = []
    op = shaped("", "").shape_fn(lambda x: calls.append(x) or x)
    op.kernel(lambda x: x)
    for size in (1, 2, 1, 2):
        op(np.ones(size))
    assert calls == [[1], [2]]


def test_a_misspelt_attr_in_a_rule_is_a_spec_error():
    with raises(of.SpecError, "op My at ", "Did you mean 'axis'?"):
        shaped("", "", attrs=["axis: int"]).shape_fn(lambda x, *, axs: x)()


@pytest.mark.parametrize("x", [None, [None, 2], [7, None]])
def test_a_check_that_fails_only_for_want_of_a_size_waits_for_it(x):
    op = shaped("", "", "").check(lambda x, w: x.rank == 2 and x[0] == w[0] and x[1] == w[1])
    assert infer(op, x, [7, 2]) == of.Shape(None)
    with raises(of.ValidationError, "does not hold"):
        infer(op, [None, 3], [7, 2])
