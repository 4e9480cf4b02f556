"""`softmax(queries @ keys * scale + mask) @ values`, where scale and mask are optional.

PyTorch puts the scale on the queries and keys, and replaces NaN in the softmax by 0.
"""

import math
from typing import Any

import opforge as of
from opforge.optimiser import rewrite
from opforge_ops import fused
from opforge_ops.library import ops
from opforge_ops.rewrites.forms import Number, Pattern, either, find, form
from opforge_ops.rewrites.operands import is_fusable


def _scaled(name: str) -> Pattern:
    return either(form(ops.mul, name, Number(f"factor of {name}")), name)


_PRODUCT = form(ops.batch_mat_mul_v2, _scaled("queries"), _scaled("keys"))
_SCORES = either(
    form(ops.real_div, _PRODUCT, Number("divisor")),
    form(ops.mul, _PRODUCT, Number("factor")),
    _PRODUCT,
)
_WEIGHTS = form(ops.softmax, either(form(ops.add_v2, _SCORES, "mask"), _SCORES))
_ATTENTION = (
    form(ops.batch_mat_mul_v2, _WEIGHTS, "values"),
    form(
        ops.batch_mat_mul_v2,
        form(ops.select_v2, form(ops.is_nan, _WEIGHTS), 0.0, _WEIGHTS),
        "values",
    ),
)


@rewrite(ops.batch_mat_mul_v2, stage="attention", needs=[ops.softmax])
def fuse_attention(node: of.Node) -> Any:
    match = find(node, *_ATTENTION) if is_fusable(node.outputs[0]) else None
    if match is None:
        return None
    parts = {part.op: part for part in match.nodes - {node}}
    if sum(part.op is ops.softmax for part in match.nodes) > 1:
        return None
    product = parts[ops.batch_mat_mul_v2]
    named, keys = match.named, match.named["keys"]
    if node.attrs["adj_x"] or node.attrs["adj_y"] or product.attrs["adj_x"]:
        return None
    factors = [number for name, number in named.items() if name.startswith("factor")]
    scale = math.prod(factors) / (named.get("divisor", 1.0) or math.nan)
    if keys.shape.rank is None or not 0 < abs(scale) < float(keys.dtype.limits.max):
        return None
    if product.attrs["adj_y"]:
        *batch, rows, columns = range(keys.shape.rank)
        keys = ops.transpose(keys, [*batch, columns, rows])
    masks = [named["mask"]] if "mask" in named else []
    inputs = named["queries"], keys, named["values"], masks
    return fused.Attention(*inputs, scale=scale, zeroes_nan=ops.is_nan in parts)
