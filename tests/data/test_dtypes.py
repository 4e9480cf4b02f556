import pickle

import numpy as np
import pytest

import opforge as of
from declaring import raises
from opforge.data import dtypes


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
