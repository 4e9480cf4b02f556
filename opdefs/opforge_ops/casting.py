"""Conversion from one dtype to another."""

from typing import Any

import opforge as of
from opforge_ops.library import declare, ops


def _both_or_neither_are_strings(*, SrcT: of.DType, DstT: of.DType) -> None:
    if (SrcT.kind == "string") != (DstT.kind == "string"):
        raise ValueError(f"{SrcT} cannot be cast to {DstT}")


Cast = (
    declare("Cast")
    .attr("SrcT: type")
    .attr("DstT: type")
    .attr("Truncate: bool = false")
    .input("x: SrcT[...]")
    .output("y: DstT[...]")
    .batched()
    .check(_both_or_neither_are_strings)
    .saves()
    .sample([[0, 1], [2, 3]], DstT="float64")
    .sample([0.25, 1.75], DstT="int32")
    .sample([True, False], DstT="float32", Truncate=True)
    .sample("a", DstT="string")
    .doc("""Converts `x` to the dtype `DstT`.

    Floats round to the nearest value of a narrower float, or towards zero with `Truncate`.
    They round towards zero to become integers, and give an unspecified one if they are NaN or
    out of range. Integers wrap around. A complex number that becomes real or bool keeps only
    its real part.

    >>> of.ops.cast([1.9, -1.9], "int32")
    Tensor([ 1, -1], dtype=int32)
    """)
)


@Cast.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return ops.cast(dy, ctx.attrs["SrcT"])
