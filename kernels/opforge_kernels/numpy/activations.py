"""Kernels for the activation functions.

They prefer `clip` to `maximum` with a scalar, and both to `where`: each is several times faster
than the next.
"""

from typing import Any

import numpy as np

from opforge_kernels.numpy.pointwise import BASELINE, Array, dtypes, quiet
from opforge_kernels.numpy.widening import widened
from opforge_ops.activations import Elu, LeakyRelu, Relu, Relu6, Sigmoid, Softplus, ThresholdRelu
from opforge_ops.library import COMPLEX, FLOATS, INTEGERS


@Relu.kernel(T=dtypes(FLOATS), priority=BASELINE)
@widened
def relu(x: Array) -> Any:
    return x.clip(0, np.inf)


@Relu.kernel(T=dtypes(INTEGERS), priority=BASELINE)
def relu_integers(x: Array) -> Any:
    return np.maximum(x, 0)


@Relu6.kernel(priority=BASELINE)
@widened
def relu6(x: Array) -> Any:
    return x.clip(0, 6)


@LeakyRelu.kernel(priority=BASELINE)
@widened
def leaky_relu(x: Array, *, alpha: float) -> Any:
    return np.maximum(x, alpha * x) if 0 < alpha <= 1 else np.where(x > 0, x, alpha * x)


@ThresholdRelu.kernel(priority=BASELINE)
@quiet
def threshold_relu(x: Array, *, thresh: float) -> Array:
    # Rounded like the elements, so that one written as 0.1 is not above a threshold of 0.1.
    bound = thresh if x.dtype.kind in "iu" else x.dtype.type(thresh)
    return np.where(x > bound, x, x.dtype.type(0))


@Elu.kernel(priority=BASELINE)
@widened
def elu(x: Array) -> Any:
    return x.clip(0, np.inf) + np.expm1(x.clip(-np.inf, 0))


@Sigmoid.kernel(priority=BASELINE)
@widened
def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


@Sigmoid.kernel(T=dtypes(COMPLEX), priority=BASELINE)
@widened
def sigmoid_complex(x: Array) -> Any:
    """Keeps the exponent's real part negative, since a complex infinity would turn into NaN."""
    is_negative = x.real < 0
    small = np.exp(np.where(is_negative, x, -x))
    return np.where(is_negative, small, 1) / (1 + small)


@Softplus.kernel(priority=BASELINE)
@widened
def softplus(x: Array) -> Any:
    return x.clip(0, np.inf) + np.log1p(np.exp(-abs(x)))
