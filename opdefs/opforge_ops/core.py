"""Ops that pass values on, or only order and guard the running of other nodes."""

from typing import Any

import opforge as of
from opforge_ops.library import declare

Identity = (
    declare("Identity")
    .attr("T: type")
    .input("input: T[...]")
    .output("output: T[...]")
    .batched()
    .saves()
    .linear("input")
    .doc("""Returns its input.

    >>> of.ops.identity([1, 2])
    Tensor([1, 2], dtype=int32)
    """)
)


def _unchanged_shapes(inputs: list[of.Shape]) -> list[of.Shape]:
    return inputs


IdentityN = (
    declare("IdentityN")
    .attr("T: list(type) >= 1")
    .input("input: T")
    .output("output: T")
    .shape_fn(_unchanged_shapes)
    .saves()
    .sample([[1.0, 2.0], 3.0])
    .sample([[], [[1]], "a"])
    .doc("""Returns a list of tensors, which may differ in dtype and shape.

    >>> of.ops.identity_n([[1, 2], 0.5])
    [Tensor([1, 2], dtype=int32), Tensor(0.5, dtype=float32)]
    """)
)


def _declared_shape(default: of.Shape, *, shape: of.Shape) -> of.Shape:
    if not shape.is_compatible_with(default):
        raise ValueError(f"the default has shape {default}, which does not fit {shape}")
    return shape  # not merged with the default's, since a feed may have other sizes


PlaceholderWithDefault = (
    declare("PlaceholderWithDefault")
    .attr("dtype: type")
    .attr("shape: shape")
    .input("input: dtype")
    .output("output: dtype")
    .shape_fn(_declared_shape)
    .saves()
    .sample([1, 2], shape=[None])
    .sample([[]], shape=[1, 0])
    .doc("""A value that may be fed with anything of the given shape, and is `input` otherwise.

    >>> with of.Graph() as graph:
    ...     x = of.ops.placeholder_with_default([1, 2], shape=[None])
    >>> session = of.Session(graph)
    >>> session.run(x).tolist(), session.run(x, {x: [7]}).tolist()
    ([1, 2], [7])
    """)
)


@Identity.gradient
@IdentityN.gradient
@PlaceholderWithDefault.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return dy


StopGradient = (
    declare("StopGradient")
    .attr("T: type")
    .input("input: T[...]")
    .output("output: T[...]")
    .batched()
    .not_differentiable()
    .saves()
    .doc("""Returns its input, which gradients then treat as a constant.

    >>> of.grad(lambda x: x * of.ops.stop_gradient(x))(of.Tensor(3.0))
    Tensor(3., dtype=float32)
    """)
)

NoOp = (
    declare("NoOp")
    .saves()
    .doc("""Does nothing. Running it runs its control dependencies.

    >>> with of.Graph() as graph:
    ...     of.ops.no_op(name="done")  # doctest: +ELLIPSIS
    <...>
    >>> of.Session(graph).run([], targets=["done"])
    []
    """)
)

Assert = (
    declare("Assert")
    .attr("T: list(type) >= 1")
    .attr("summarize: int = 3")
    .input("condition: bool[]")
    .input("data: T")
    .stateful()
    .not_differentiable()
    .saves()
    .sample(True, ["x was", [1.0, 2.0]])
    .doc("""Raises a KernelError that shows `data`, unless `condition` is true.

    The message holds the first `summarize` elements of each tensor, or all if that is negative.

    >>> of.ops.assert_(False, ["too large:", [5, 6, 7, 8]])  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    opforge.KernelError: Assert: ...assertion failed: ['too large:'] [5 6 7 ...]
    """)
)
