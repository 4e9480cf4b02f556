"""For an ONNX op whose rows each need sizes of their own, so that no one op does them all."""

from collections.abc import Callable, Sequence
from typing import Any

import opforge as of
from opforge_ops.library import ops
from opforge_ops.onnx.importers.sizes import reshaped, vector
from opforge_ops.precision import cast


def stacked(row: Callable[[Any], Any], shape: Sequence[Any], dtype: Any) -> Any:
    """A tensor of these sizes, for which a loop computes `row(0)`, `row(1)` and so on."""
    count, item = cast(shape[0], "int32"), vector(shape[1:])

    def step(index: Any, rows: Any) -> tuple[Any, Any]:
        return index + 1, ops.tensor_list_set_item(rows, index, row(index))

    start = of.constant(0, "int32"), ops.tensor_list_reserve(-1, count, dtype)
    _, rows = of.while_loop(lambda index, _: index < count, step, start)
    return reshaped(ops.tensor_list_stack(rows, cast(item, "int32"), dtype), shape)
