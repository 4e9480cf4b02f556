import numpy as np
import pytest

from tensorflow_comparison import both_refuse, compare, random_array

pytestmark = pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])


@pytest.mark.parametrize("shape", [(5,), (3, 1), (2, 3, 4), (0, 3), (2, 0)])
def test_shapes(op, shape):
    compare(op, random_array(np.random.default_rng(0), shape))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_dtypes(op, dtype):
    compare(op, random_array(np.random.default_rng(0), (3, 4), dtype))


def test_extreme_logits(op):
    """Builds of TensorFlow disagree about rows with NaN or no finite maximum: none is here."""
    rows = [[-np.inf, 1], [3e38, -3e38], [1e3, 999]]
    compare(op, np.float32(rows), gradients=False)


def test_a_scalar_is_refused(op):
    both_refuse(op, np.float32(1))
