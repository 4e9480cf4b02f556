"""Boolean logic and selection, against TensorFlow. Comparisons are with the arithmetic."""

import numpy as np
import pytest
import tensorflow as tf

import opforge as of
from tensorflow_comparison import assert_same, both_refuse, compare, random_array

DTYPES = ["bfloat16", "float32", "float64", "complex64", "int8", "uint64", "bool"]


@pytest.mark.parametrize("name", ["LogicalAnd", "LogicalOr"])
def test_connectives(name):
    compare(name, [[True], [False]], [True, False])
    compare(name, np.zeros((0, 2), bool), True)
    both_refuse(name, [True, False], [True] * 3)


def test_logical_not():
    for x in (True, [[True, False]], np.zeros((0, 2), bool)):
        compare("LogicalNot", x)


@pytest.mark.parametrize("name", ["Equal", "NotEqual"])
@pytest.mark.parametrize(("x", "y"), [([1, 2], [1, 2, 3]), ([[1], [2]], [1, 2, 3]), ([1, 2], 2)])
def test_equality_that_tolerates_any_shapes(name, x, y):
    """`compare` does not suit: TensorFlow infers shapes here as if unknown sizes never clashed."""
    expected = getattr(tf.raw_ops, name)(x=x, y=y, incompatible_shape_error=False)
    assert_same(of.get_op(name)(x, y, incompatible_shape_error=False), expected)


def select_inputs(dtype, shapes):
    rng = np.random.default_rng(5)
    return map(random_array, [rng] * 3, shapes, ["bool", dtype, dtype])


@pytest.mark.parametrize("name", ["Select", "SelectV2"])
@pytest.mark.parametrize("dtype", [*DTYPES, "float16", "string"])
def test_selection_of_each_dtype(name, dtype):
    compare(name, *select_inputs(dtype, [(3, 4)] * 3))


@pytest.mark.parametrize(
    ("condition", "shape"),
    [((), ()), ((), (2, 3)), ((4,), (4,)), ((4,), (4, 4, 2)), ((0,), (0, 2)), ((2, 0), (2, 0))],
)
def test_select(condition, shape):
    compare("Select", *select_inputs("float32", [condition, shape, shape]))


@pytest.mark.parametrize(
    "shapes",
    [
        [(1,), (2,), (2,)],
        [(1,), (), ()],
        [(3,), (2, 3), (2, 3)],
        [(2, 3), (2, 3, 4), (2, 3, 4)],
        [(), (2,), (1,)],
    ],
    ids=str,
)
def test_select_does_not_broadcast(shapes):
    both_refuse("Select", *select_inputs("float32", shapes))


@pytest.mark.parametrize(
    "shapes",
    [[(), (), ()], [(4, 1), (3,), ()], [(), (2, 1), (3,)], [(5,), (), ()], [(0, 1), (3,), (1,)]],
    ids=str,
)
def test_select_v2(shapes):
    compare("SelectV2", *select_inputs("float32", shapes))


def test_select_v2_needs_shapes_that_broadcast():
    both_refuse("SelectV2", *select_inputs("float32", [(2,), (2, 3), (2, 3)]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(6,), (2, 3, 4), (2, 0)])
def test_where(dtype, shape):
    mask = random_array(np.random.default_rng(6), shape, "bool")
    compare("Where", mask.astype(of.as_dtype(dtype)))


def test_where_counts_nan_and_imaginary_parts():
    compare("Where", [np.nan, -0.0, 0.0, np.inf])
    compare("Where", [0, 1j])
