"""Ops that work along the channels: biases, and normalisation by batch or by neighbours."""

from collections.abc import Sequence
from typing import Any

import opforge as of
from opforge_ops.library import NUMBERS, declare, ops
from opforge_ops.precision import cast, widened
from opforge_ops.samples import distinct
from opforge_ops.windows import DATA_FORMAT


def channel_axis(data_format: str) -> int:
    return -1 if data_format.endswith("C") else 1


def _with_channels(x: of.Shape, data_format: str, **vectors: of.Shape) -> tuple[of.Shape, of.Shape]:
    """The shapes of `x`, and of vectors that must have an item for each of its channels."""
    if x.rank is not None and x.rank < 2:
        raise ValueError(f"the input has shape {x}, but needs a batch axis and a channel axis")
    axis = channel_axis(data_format)
    channels = of.Shape([x[axis]])
    for name, vector in vectors.items():
        if not vector.is_compatible_with(channels):
            raise ValueError(
                f"{name} has shape {vector}, but needs an item for each of the {channels[0]} "
                f"channels of an {data_format} input of shape {x}"
            )
        channels = channels.merge(vector)
    return x.with_size(axis, channels[0]), channels


def _bias_add_shape(value: of.Shape, bias: of.Shape, *, data_format: str) -> of.Shape:
    return _with_channels(value, data_format, bias=bias)[0]


BiasAdd = (
    declare("BiasAdd")
    .attr(f"T: {{{NUMBERS}}}")
    .attr(DATA_FORMAT)
    .input("value: T")
    .input("bias: T[_]")
    .output("output: T")
    .shape_fn(_bias_add_shape)
    .saves()
    .sample(distinct(2, 3), [1, 2, 3])
    .sample(distinct(2, 2, 3), [1, 2], data_format="NCHW")
    .sample([[], []], [])
    .doc("""Adds a number to each channel: along the last axis, or along axis 1 for `NCHW`.

    >>> of.ops.bias_add([[1, 2], [3, 4]], [10, 20]).data.tolist()
    [[11, 22], [13, 24]]
    """)
)


@BiasAdd.gradient
def _bias_add_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, Any]:
    _, needs_bias = ctx.needs_gradient
    return dy, BiasAddGrad(dy, ctx.attrs["data_format"]) if needs_bias else None


def _bias_add_grad_shape(out_backprop: of.Shape, *, data_format: str) -> of.Shape:
    return _with_channels(out_backprop, data_format)[1]


BiasAddGrad = (
    declare("BiasAddGrad")
    .attr(f"T: {{{NUMBERS}}}")
    .attr(DATA_FORMAT)
    .input("out_backprop: T")
    .output("output: T[_]")
    .shape_fn(_bias_add_grad_shape)
    .saves()
    .linear("out_backprop")
    .sample(distinct(2, 3))
    .sample(distinct(2, 2, 3), data_format="NCHW")
    .sample([[], []], data_format="NCHW")
    .doc("""The gradient of BiasAdd with respect to its bias: the sum of each channel.

    >>> of.ops.bias_add_grad([[1, 2], [3, 4]])
    Tensor([4, 6], dtype=int32)
    """)
)


@BiasAddGrad.gradient
def _bias_add_grad_gradient(ctx: of.GradientContext, dbias: Any) -> Any:
    return BiasAdd(ops.zeros_like(*ctx.inputs), dbias, ctx.attrs["data_format"])


def reads_moments(is_training: bool, exponential_avg_factor: float) -> bool:
    """Whether a batch norm uses its inputs `mean` and `variance`. If not, they may be empty."""
    return not is_training or exponential_avg_factor != 1


def _batch_norm_shape(
    x: of.Shape,
    scale: of.Shape,
    offset: of.Shape,
    mean: of.Shape,
    variance: of.Shape,
    *,
    data_format: str,
    is_training: bool,
    exponential_avg_factor: float,
    **_: Any,
) -> tuple[of.Shape, ...]:
    if not x.is_compatible_with([None] * len(data_format)):
        raise ValueError(f"x has shape {x}, but {data_format} needs rank {len(data_format)}")
    vectors = {"scale": scale, "offset": offset}
    if reads_moments(is_training, exponential_avg_factor):
        vectors |= {"mean": mean, "variance": variance}
    y, channels = _with_channels(x.with_rank(len(data_format)), data_format, **vectors)
    return y, channels, channels, channels, channels


def _batch_norm_v3_shape(*inputs: of.Shape, **attrs: Any) -> tuple[of.Shape, ...]:
    return *_batch_norm_shape(*inputs, **attrs), of.Shape([])


def _batch_norm(op: of.Op, data_format: str, moment_type: str) -> of.Op:
    x, scale, offset, mean, variance = distinct(2, 2, 1, 2), [2, 3], [1, 4], [3, 5], [4, 9]
    return (
        op.attr("epsilon: float = 0.0001")
        .attr("exponential_avg_factor: float = 1.0")
        .attr(data_format)
        .attr("is_training: bool = true")
        .input("x: T")
        .input(f"scale: {moment_type}[_]")
        .input(f"offset: {moment_type}[_]")
        .input(f"mean: {moment_type}[_]")
        .input(f"variance: {moment_type}[_]")
        .output("y: T")
        .output(f"batch_mean: {moment_type}[_]")
        .output(f"batch_variance: {moment_type}[_]")
        .output(f"reserve_space_1: {moment_type}[_]")
        .output(f"reserve_space_2: {moment_type}[_]")
        .saves("x", "scale", "mean", "variance", "reserve_space_1", "reserve_space_2")
        .sample(x, scale, offset, [], [])
        .sample(x, scale, offset, mean, variance, is_training=False)
        .sample(x, scale, offset, mean, variance, exponential_avg_factor=0.25, data_format="NCHW")
    )


FusedBatchNorm = (
    _batch_norm(declare("FusedBatchNorm").attr("T: {float}"), DATA_FORMAT, "T")
    .shape_fn(_batch_norm_shape)
    .doc("""`(x - mean) / sqrt(variance + epsilon) * scale + offset`, for each channel.

    In training, the moments are those of `x`, and `batch_mean` and `batch_variance` are the
    given ones moved towards them by `exponential_avg_factor`, with Bessel's correction. If that
    factor is 1, `mean` and `variance` may be empty. The reserve spaces hold the moments that
    were applied.

    >>> x = np.float32([1, 5]).reshape(2, 1, 1, 1)
    >>> result = of.ops.fused_batch_norm(x, [1], [10], [], [], epsilon=0)
    >>> result.y.ravel(), result.batch_variance
    (array([ 9., 11.], dtype=float32), array([8.], dtype=float32))
    """)
)

FusedBatchNormV3 = (
    _batch_norm(
        declare("FusedBatchNormV3").attr("T: {half, bfloat16, float}").attr("U: {bfloat16, float}"),
        "data_format: {'NHWC', 'NCHW', 'NDHWC', 'NCDHW'} = 'NHWC'",
        "U",
    )
    .output("reserve_space_3: U[]")
    .shape_fn(_batch_norm_v3_shape)
    .sample(distinct(1, 2, 2, 1, 2), [2, 3], [1, 4], [], [], data_format="NCDHW")
    .sample(distinct(1, 2, 2, 1, 2), [2, 3], [1, 4], [], [], data_format="NDHWC")
    .doc("""FusedBatchNorm for volumes too, and for an `x` of less precision than the moments.

    `reserve_space_3` is always 0.

    >>> x = np.float16([1, 5]).reshape(2, 1, 1, 1)
    >>> of.ops.fused_batch_norm_v3(x, [1], [0], [1], [4], epsilon=0, is_training=False).y.ravel()
    array([0., 2.], dtype=float16)
    """)
)


@FusedBatchNorm.gradient
@FusedBatchNormV3.gradient
def _batch_norm_gradient(ctx: of.GradientContext, *gradients: Any) -> tuple[Any, ...]:
    """The gradient through every output, computed in float32."""
    x, scale = (ops.cast(value, "float32") for value in ctx.inputs[:2])
    dy, dnew_mean, dnew_variance, dmean, dvariance = (ops.cast(d, "float32") for d in gradients[:5])
    data_format, is_training = ctx.attrs["data_format"], ctx.attrs["is_training"]
    axes = [axis for axis, letter in enumerate(data_format) if letter != "C"]
    # TensorFlow leaves the reserve spaces unset outside training, so a saved graph cannot use them.
    moments = ctx.outputs[3:5] if is_training else ctx.inputs[3:5]
    mean, variance = (ops.cast(moment, "float32") for moment in moments)

    def across(vector: Any) -> Any:
        return ops.reshape(vector, [-1 if letter == "C" else 1 for letter in data_format])

    centred = ops.sub(x, across(mean))
    inverse = ops.rsqrt(ops.add_v2(variance, ctx.attrs["epsilon"]))
    gain = ops.mul(scale, inverse)
    dx = ops.mul(dy, across(gain))
    doffset = ops.sum(dy, axes)
    dscale = ops.mul(ops.sum(ops.mul(dy, centred), axes), inverse)
    dmean = ops.sub(dmean, ops.mul(doffset, gain))
    dvariance = ops.sub(dvariance, ops.mul(ops.mul(dscale, gain), ops.mul(inverse, 0.5)))

    if is_training:
        factor = ctx.attrs["exponential_avg_factor"]
        count = ops.cast(ops.prod(ops.gather_v2(ops.shape(x), axes, 0), 0), "float32")
        bessel = ops.real_div(count, ops.maximum(ops.sub(count, 1), 1))
        dmean = ops.add_v2(dmean, ops.mul(dnew_mean, factor))
        dvariance = ops.add_v2(dvariance, ops.mul(dnew_variance, ops.mul(bessel, factor)))
        via_moments = ops.add_v2(across(dmean), ops.mul(centred, across(ops.mul(dvariance, 2))))
        dx = ops.add_v2(dx, ops.real_div(via_moments, count))
        if reads_moments(is_training, factor):
            dgiven = [ops.mul(dnew, 1 - factor) for dnew in (dnew_mean, dnew_variance)]
        else:
            dgiven = [ops.zeros_like(unread) for unread in ctx.inputs[3:]]
    else:
        dgiven = [ops.add_v2(dmean, dnew_mean), ops.add_v2(dvariance, dnew_variance)]

    pairs = zip([dx, dscale, doffset, *dgiven], ctx.inputs, strict=True)
    return tuple(ops.cast(gradient, of.dtype_of(value)) for gradient, value in pairs)


LRN = (
    declare("LRN")
    .attr("depth_radius: int >= 0 = 5")
    .attr("bias: float = 1.0")
    .attr("alpha: float = 1.0")
    .attr("beta: float = 0.5")
    .attr("T: {bfloat16, half, float} = float")
    .input("input: T[batch, height, width, channels]")
    .output("output: T[batch, height, width, channels]")
    .saves("input")
    .sample(distinct(1, 2, 1, 3))
    .sample(distinct(2, 1, 1, 4), depth_radius=1, bias=2.0, alpha=0.25, beta=0.75)
    .sample(distinct(1, 1, 2, 0))
    .doc("""Computes `input / (bias + alpha * energy) ** beta`.

    A channel's energy is the sum of the squares of those within `depth_radius` of it.

    >>> of.ops.lrn([[[[3.0, 4.0, 0.0]]]], depth_radius=1, bias=0).data.ravel()
    array([0.6, 0.8, 0. ], dtype=float32)
    """)
)


@LRN.decomposition
def _lrn(input: Any, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Any:
    return divided_by_energy(input, (depth_radius, depth_radius), bias, alpha, beta)


def divided_by_energy(
    images: Any, reach: Sequence[int], bias: float, alpha: float, beta: float
) -> Any:
    """LRN of any floats, whose window takes in `reach` channels before and after each."""
    x, channels = widened(images), of.shape_of(images)[3]
    if isinstance(channels, int):  # so that a vast window costs no more than one over them all
        reach = [min(side, channels) for side in reach]
    squares, taps = ops.pad(ops.square(x), [[0, 0]] * 3 + [[*reach]]), sum(reach) + 1
    # AvgPool cannot pool channels, but in the other layout their axis is a spatial one.
    means = ops.avg_pool(squares, [1, 1, 1, taps], [1, 1, 1, 1], "VALID", "NCHW")
    return cast(x * (means * (alpha * taps) + bias) ** -beta, of.dtype_of(images))
