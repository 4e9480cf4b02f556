"""Kernels for the activation functions, and the softmaxes."""

from opforge_kernels.array_api.base import (
    ARRAY_API,
    FLOATS,
    Array,
    Namespace,
    either,
    quiet,
    widened,
)
from opforge_kernels.array_api.extensions import extension
from opforge_kernels.array_api.sizes import is_empty
from opforge_ops.activations import (
    SELU_ALPHA,
    SELU_SCALE,
    Elu,
    LeakyRelu,
    Relu,
    Relu6,
    Selu,
    Sigmoid,
    Softplus,
    Softsign,
    ThresholdRelu,
)
from opforge_ops.softmax import LogSoftmax, Softmax


@Relu.kernel(**ARRAY_API)
@quiet
def relu(x: Array, *, xp: Namespace) -> Array:
    return xp.maximum(x, _scalar(xp, 0, x))


@Relu6.kernel(**ARRAY_API)
@quiet
def relu6(x: Array, *, xp: Namespace) -> Array:
    return xp.minimum(relu(x, xp=xp), _scalar(xp, 6, x))


@LeakyRelu.kernel(**ARRAY_API)
@widened
def leaky_relu(x: Array, *, alpha: float, xp: Namespace) -> Array:
    return xp.maximum(x, alpha * x) if 0 < alpha <= 1 else xp.where(x > 0, x, alpha * x)


@ThresholdRelu.kernel(**ARRAY_API, T=FLOATS)
@quiet
def threshold_relu(x: Array, *, thresh: float, xp: Namespace) -> Array:
    return either(xp, x > xp.asarray(thresh, dtype=x.dtype), x, _scalar(xp, 0, x))


def _scalar(xp: Namespace, value: int, like: Array) -> Array:
    """A Python number would make float32 of bfloat16, in libraries that promote as NumPy does."""
    return xp.full((), value, dtype=like.dtype)


@Elu.kernel(**ARRAY_API)
@widened
def elu(x: Array, *, xp: Namespace) -> Array:
    own = extension(xp, "elu")
    return own(x) if own else xp.where(x > 0, x, xp.expm1(x))


@Selu.kernel(**ARRAY_API)
@widened
def selu(x: Array, *, xp: Namespace) -> Array:
    return xp.where(x < 0, SELU_SCALE * SELU_ALPHA * xp.expm1(x), SELU_SCALE * x)


@Softsign.kernel(**ARRAY_API)
@widened
def softsign(x: Array, *, xp: Namespace) -> Array:
    return x / (xp.abs(x) + 1)


@Sigmoid.kernel(**ARRAY_API, T=FLOATS)
@widened
def sigmoid(x: Array, *, xp: Namespace) -> Array:
    own = extension(xp, "sigmoid")
    return own(x) if own else 1 / (1 + xp.exp(-x))


@Softplus.kernel(**ARRAY_API)
@widened
def softplus(x: Array, *, xp: Namespace) -> Array:
    return xp.logaddexp(x, _scalar(xp, 0, x))


@Softmax.kernel(**ARRAY_API)
@widened
def softmax(logits: Array, *, xp: Namespace) -> Array:
    weights = xp.exp(_shifted(xp, logits))
    return weights / xp.sum(weights, axis=-1, keepdims=True)


@LogSoftmax.kernel(**ARRAY_API)
@widened
def log_softmax(logits: Array, *, xp: Namespace) -> Array:
    shifted = _shifted(xp, logits)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=-1, keepdims=True))


def _shifted(xp: Namespace, logits: Array) -> Array:
    """With the greatest of each row moved to 0, so that `exp` cannot overflow."""
    return logits if is_empty(logits) else logits - xp.max(logits, axis=-1, keepdims=True)
