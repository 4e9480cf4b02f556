import numpy as np
import pytest

import opforge as of
from tensorflow_comparison import FLOATS, compare, random_array


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", ["Selu", "Softsign"])
def test_values_and_gradients(op, dtype):
    x = random_array(np.random.default_rng(0), (3, 4), dtype)
    x[0, 0] = 0
    compare(op, x)
    most = of.as_dtype(dtype).limits.max
    compare(op, np.array([np.nan, np.inf, -np.inf, most, -most], x.dtype), gradients=False)
    compare(op, x[:0])
