"""Softmax, layer norm, and batch norm for inference."""

import math
from typing import Any

import numpy as np

from opforge_kernels.fast import arrays, elementwise, jobs, output
from opforge_kernels.fast.arrays import pieces
from opforge_kernels.fast.base import MANY_ELEMENTS, TUNED, FusedKernel, Prepared, once
from opforge_kernels.fast.native.launch import Launch
from opforge_kernels.numpy import channels, fused, softmax
from opforge_kernels.numpy.pointwise import BASELINE, Array, Kernel, quiet
from opforge_ops.channels import FusedBatchNorm, FusedBatchNormV3, channel_axis
from opforge_ops.fused import LayerNorm
from opforge_ops.softmax import LogSoftmax, Softmax

_TASK_ELEMENTS = 1 << 12


@Softmax.kernel(**TUNED)
def tuned_softmax(logits: Array) -> Any:
    y = once(_softmax, logits, logarithm=False) if logits.size >= MANY_ELEMENTS else None
    return softmax.softmax(logits) if y is None else y


@LogSoftmax.kernel(**TUNED)
def tuned_log_softmax(logits: Array) -> Any:
    y = once(_softmax, logits, logarithm=True) if logits.size >= MANY_ELEMENTS else None
    return softmax.log_softmax(logits) if y is None else y


def _softmax(logits: Array, logarithm: bool) -> Prepared:
    return _by_rows("softmax", jobs.Softmax, logits.shape, logarithm)


@LayerNorm.kernel(**TUNED)
class TunedLayerNorm(FusedKernel):
    op, baseline = LayerNorm, fused.layer_norm

    def is_small(self, x: Array) -> bool:
        return x.size < MANY_ELEMENTS

    def prepare(self, x: Array) -> Prepared | None:
        scale, offset = arrays.dense(self.attrs["scale"]), arrays.dense(self.attrs["offset"])
        return _by_rows("layer_norm", jobs.LayerNorm, x.shape, scale, offset, self.attrs["epsilon"])


def _by_rows(loop: str, job: Any, shape: tuple[int, ...], *rest: Any) -> Prepared:
    rows, columns = math.prod(shape[:-1]), shape[-1]
    block = pieces(_TASK_ELEMENTS, columns)
    described = job("x", rows, columns, block, "y", *rest)
    launch = Launch(f"normalisation.{loop}", described, pieces(rows, block))
    return output.filled_by(launch, shape, dense=True)


def _tuned_batch_norm(baseline: Kernel) -> Kernel:
    @quiet
    def tuned_batch_norm(x: Array, *vectors: Array, **attrs: Any) -> Any:
        if attrs["is_training"] or x.size < 2 * MANY_ELEMENTS:
            return baseline(x, *vectors, **attrs)
        scale, offset, mean, variance = vectors
        gain = scale / np.sqrt(variance + attrs["epsilon"])
        shape = [1] * x.ndim
        shape[channel_axis(attrs["data_format"])] = -1
        inputs = [x, *(vector.reshape(shape) for vector in (mean, gain, offset))]
        y = once(elementwise.prepare, *inputs, program=("Sub 0 1", "Mul 4 2", "AddV2 5 3"))
        if y is None:
            return baseline(x, *vectors, **attrs)
        return y, *baseline(x[:0], *vectors, **attrs)[1:]

    return tuned_batch_norm


# This op takes only floats, so no constraint is narrower than the NumPy kernel's.
FusedBatchNorm.kernel(_tuned_batch_norm(channels.fused_batch_norm), priority=BASELINE + 1)
FusedBatchNormV3.kernel(_tuned_batch_norm(channels.fused_batch_norm_v3), U="float", **TUNED)
