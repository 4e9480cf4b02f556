import pickle

import numpy as np
import pytest

import opforge as of
from declaring import raises
from opforge.data import dtypes, literals


@pytest.mark.parametrize(
    "spelling",
    ["float", "float32", "DT_FLOAT", float, np.float32, np.dtype("<f4"), np.dtype(">f4")],
)
def test_spellings_of_float32(spelling):
    assert of.as_dtype(spelling) is dtypes.FLOAT32


@pytest.mark.parametrize("dtype", [d for d in dtypes.ALL if d.kind != "opaque"], ids=str)
def test_a_dtype_survives_numpy_and_pickle(dtype):
    assert of.as_dtype(np.empty(0, dtype).dtype) is dtype
    assert pickle.loads(pickle.dumps(dtype)) is dtype


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("flaot", "Did you mean 'float'?"),
        ("int", "Did you mean 'int32'?"),
        (None, "unknown type None"),
        (np.floating, "unknown type"),
        (np.dtype("M8[s]"), "unknown type"),
    ],
)
def test_unknown_types(value, message):
    with raises(of.ValidationError, message):
        of.as_dtype(value)


@pytest.mark.parametrize("name", ["int8", "uint8", "int64", "uint64", "half", "float", "double"])
def test_the_quick_conversion_of_numbers_agrees_with_the_full_one(name):
    def outcome(convert, value):
        try:
            array = convert(value)
        except of.ValidationError as error:
            return str(error)
        return array.dtype, array.shape, array.tobytes()

    def in_full(value):
        return literals.read(value).to_array(dtype)

    dtype = of.as_dtype(name)
    edges = [
        2**bits + step for bits in (0, 7, 8, 11, 16, 24, 53, 63, 64, 128) for step in (-1, 0, 1)
    ]
    ints = [*edges, 2**53 + 2**29 + 1, 65504, 65519, 65520, 10**400]
    floats = [0.0, 0.1, 1e-10, 1e-50, 65519.9, 3.4028235e38, 1e39, float("inf"), float("nan")]
    numbers = [sign * number for number in ints + floats for sign in (1, -1)]
    quick = literals.converter(dtype, in_full)
    for value in [*numbers, *([1, n] for n in numbers), True, [1, True], [], (1, 2), [[1], 2]]:
        assert outcome(quick, value) == outcome(in_full, value), value
