import math

import numpy as np
import pytest

import opforge as of
from declaring import both_ways, declare, raises, unary


def pair(types="type"):
    op = declare(attrs=[f"T: {types}"], inputs=["a: T", "b: T"], outputs=["c: T"])
    op.kernel(lambda a, b: np.stack([a, b]))
    return op


def recorder(*attrs):
    seen = []
    return unary(lambda x, **given: seen.append(given) or x, *attrs), seen


@both_ways
def test_a_literal_goes_straight_to_the_arrays_type(call):
    assert call(pair(), 0.2, np.array(1.0)).tolist() == [0.2, 1]
    assert call(pair(), np.array(1.0), 0.2).tolist() == [1, 0.2]
    assert call(pair(), 2**63 + 1, np.uint64(0)).tolist() == [2**63 + 1, 0]


@both_ways
@pytest.mark.parametrize("literal", [1.5, 2**31, True, "1", math.nan])
def test_a_literal_that_would_change_is_refused(call, literal):
    with raises(of.ValidationError, "My: input b: ", "does not fit int32"):
        call(pair(), np.int32(1), literal)


@both_ways
def test_arrays_are_never_cast(call):
    with raises(of.ValidationError, "input b is float64, but must be float32", "input a"):
        call(pair(), np.float32(1), np.float64(1))
    with raises(of.ValidationError, "input a is float32, but must be float64", "it was given"):
        call(pair(), np.float32(1), 1, T="double")


@pytest.mark.parametrize(
    ("types", "a", "b", "expected"),
    [
        ("type", 1, 2, "int32"),
        ("type", 1, 2.5, "float32"),
        ("type = int64", 1, 2, "int64"),
        ("type = int64", 1.0, 2.0, "float32"),
        ("{half, double}", 1, 2, "float64"),
        ("{int8, int64, float}", 1, 2, "int64"),
        ("type = uint8", [], [], "uint8"),
        ("type", "a", b"b", "string"),
    ],
)
def test_the_type_of_literals_alone(types, a, b, expected):
    assert pair(types)(a, b).dtype == expected


@both_ways
def test_lengths_and_type_lists_are_inferred(call):
    op = declare(
        attrs=["N: int >= 2", "Ts: list(type)"],
        inputs=["a: N * float", "b: N * float", "c: Ts"],
        outputs=["d: Ts"],
    )
    op.kernel(lambda a, b, c, *, N: [x + N for x in c])
    first, second = call(op, [1, 2], [3, 4], [np.uint8(1), 0.5])
    assert (first.dtype, first.item(), second.dtype, second.item()) == ("uint8", 3, "float32", 2.5)
    with raises(of.ValidationError, "attr N is 1, but must be >= 2", "input a"):
        call(op, [1], [1], [1])
    with raises(of.ValidationError, "input b has 3 tensors, but must have 2"):
        call(op, [1, 2], [1, 2, 3], [1])
    with raises(of.ValidationError, "takes a list of tensors"):
        call(op, np.float32([1, 2]), [1, 2], [1])


@both_ways
@pytest.mark.parametrize(
    ("spec", "good", "bad"),
    [
        ("a: int", 1, True),
        ("a: int", 1, 1.0),
        ("a: bool", True, 1),
        ("a: float", 1.0, True),
        ("a: list(int)", (1,), (True,)),
        ("a: shape", (1,), (1.0,)),
    ],
)
def test_a_cached_value_does_not_let_an_equal_one_through(call, spec, good, bad):
    op, _ = recorder(spec)
    call(op, np.ones(1), good)
    with raises(of.ValidationError, "attr a"):
        call(op, np.ones(1), bad)


@both_ways
def test_float_attrs_arrive_exactly(call):
    op, seen = recorder("eps: float = 0.2")
    call(op, np.ones(1))
    for eps in (0.0, -0.0, math.nan, 3):
        call(op, np.ones(1), eps)
    assert [repr(attrs["eps"]) for attrs in seen] == ["0.2", "0.0", "-0.0", "nan", "3.0"]


@pytest.mark.parametrize("size", [2, 2000])
def test_a_tensor_attr_is_a_snapshot(size):
    op = unary(lambda x, *, table: x + table[0], "table: tensor")
    table = np.zeros(size)
    with of.Graph() as graph:
        y = op(np.ones(()), table)
    assert op(np.ones(()), table) == 1
    table[0] = 5
    assert (of.Session(graph).run(y), op(np.ones(()), table)) == (1, 6)


def test_caches_are_bounded():
    op, _ = recorder("n: int")
    for n in range(1200):
        op(np.ones(1), n)
    assert len(op.binder._bindings) <= 512
    assert len(op.kernel_table.prepared) <= 512
