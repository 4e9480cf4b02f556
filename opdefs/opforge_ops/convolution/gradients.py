"""The gradient of any of a convolution's three ops is made of its two fellows, to any order."""

from typing import Any

import opforge as of
from opforge_ops.convolution.declarations import CONV_2D, CONV_3D, DEPTHWISE_2D
from opforge_ops.sizes import sizes
from opforge_ops.windows import window_attrs


def _add_gradients(convolve: of.Op, to_input: of.Op, to_filter: of.Op) -> None:
    @convolve.gradient
    def _convolve_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, Any]:
        (x, filter), attrs = ctx.inputs, window_attrs(ctx)
        needs_x, needs_filter = ctx.needs_gradient
        return (
            to_input(sizes(x), filter, dy, **attrs) if needs_x else None,
            to_filter(x, sizes(filter), dy, **attrs) if needs_filter else None,
        )

    @to_input.gradient
    def _to_input_gradient(ctx: of.GradientContext, dx: Any) -> tuple[None, Any, Any]:
        (_, filter, y), attrs = ctx.inputs, window_attrs(ctx)
        _, needs_filter, needs_y = ctx.needs_gradient
        return (
            None,
            to_filter(dx, sizes(filter), y, **attrs) if needs_filter else None,
            convolve(dx, filter, **attrs) if needs_y else None,
        )

    @to_filter.gradient
    def _to_filter_gradient(ctx: of.GradientContext, dfilter: Any) -> tuple[Any, None, Any]:
        (x, _, y), attrs = ctx.inputs, window_attrs(ctx)
        needs_x, _, needs_y = ctx.needs_gradient
        return (
            to_input(sizes(x), dfilter, y, **attrs) if needs_x else None,
            None,
            convolve(x, dfilter, **attrs) if needs_y else None,
        )


for _fellows in CONV_2D, CONV_3D, DEPTHWISE_2D:
    _add_gradients(*_fellows)
