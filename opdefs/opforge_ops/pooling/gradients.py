"""The gradient of a pooling op is one of its fellows, to any order."""

from typing import Any

import opforge as of
from opforge_ops.library import ops
from opforge_ops.pooling.declarations import AVG_2D, AVG_3D, MAX_2D, MAX_3D, MaxPool3DGrad
from opforge_ops.precision import cast, widened
from opforge_ops.sizes import add_back, positions, sizes
from opforge_ops.windows import window_attrs


def _add_max_gradients(pool: of.Op, to_input: of.Op, to_output: of.Op) -> None:
    @pool.gradient
    def _pool_gradient(ctx: of.GradientContext, dy: Any) -> Any:
        attrs = window_attrs(ctx)
        if attrs["ksize"][attrs["data_format"].index("C")] > 1:
            # MaxPoolGrad cannot pool channels, but in the other layout their axis is a spatial one.
            attrs["data_format"] = "NCHW" if attrs["data_format"] == "NHWC" else "NHWC"
        return to_input(*ctx.inputs, *ctx.outputs, dy, **attrs)

    @to_input.gradient
    def _to_input_gradient(ctx: of.GradientContext, dx: Any) -> tuple[None, None, Any]:
        (x, y, _), attrs = ctx.inputs, window_attrs(ctx)
        if paddings := attrs.pop("explicit_paddings", ()):  # which MaxPoolGradGrad does not take
            pairs = [paddings[start : start + 2] for start in range(0, len(paddings), 2)]
            x, dx = ops.pad_v2(x, pairs, -float("inf")), ops.pad(dx, pairs)
            attrs["padding"] = "VALID"
        if of.dtype_of(x) != of.dtype_of(dx):  # which only MaxPool3DGrad allows
            x, y, dx = map(widened, (x, y, dx))
        return None, None, cast(to_output(x, y, dx, **attrs), ctx.attrs["T"])

    @to_output.gradient
    def _to_output_gradient(ctx: of.GradientContext, dy: Any) -> tuple[None, None, Any]:
        (x, y, _), attrs = ctx.inputs, window_attrs(ctx)
        if to_input is MaxPool3DGrad and ctx.attrs["T"] == "float64":  # which it does not take
            origins = to_output(x, y, cast(positions(sizes(x)), "float64"), **attrs)
            return None, None, add_back(dy, cast(origins, "int32"), sizes(x), x)
        return None, None, to_input(x, y, dy, **attrs)


def _add_avg_gradients(pool: of.Op, to_input: of.Op) -> None:
    @pool.gradient
    def _pool_gradient(ctx: of.GradientContext, dy: Any) -> Any:
        return to_input(sizes(*ctx.inputs), dy, **window_attrs(ctx))

    @to_input.gradient
    def _to_input_gradient(ctx: of.GradientContext, dx: Any) -> tuple[None, Any]:
        return None, pool(dx, **window_attrs(ctx))


_add_max_gradients(*MAX_2D)
_add_max_gradients(*MAX_3D)
_add_avg_gradients(*AVG_2D)
_add_avg_gradients(*AVG_3D)
