"""`softmax(queries @ keys * scale + mask) @ values`, where scale and mask are optional.

PyTorch puts the scale on the queries and keys, and replaces NaN in the softmax by 0.
"""

import math
from typing import Any

import numpy as np

import opforge as of
from opforge.optimiser import producer, rewrite
from opforge_ops import fused, fused_arrays
from opforge_ops.library import ops
from opforge_ops.rewrites.forms import Number, Pattern, either, find, form
from opforge_ops.rewrites.operands import call_on, is_fusable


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


@rewrite(fused.Attention, stage="linear")
def project_at_once(node: of.Node) -> Any:
    """Queries, keys and values that are products of one tensor come from one wider product."""
    paths = [_from_product(x) for x in node.inputs[:3]]
    products = [path[0] for path in paths if path]
    if len(products) < 3 or len({product.inputs for product in products}) > 1:
        return None
    weights, biases = (
        [product.attrs[name] for product in products] for name in ("weights", "bias")
    )
    y = fused.FusedMatMul(products[0].inputs[0], [], np.hstack(weights), np.hstack(biases))
    parts = list(ops.split_v(y, list(map(len, biases)), -1, 3))
    for index, (_, *views) in enumerate(paths):
        for view in views:
            (parts[index],) = call_on(view, [parts[index], *view.inputs[1:]])
    return call_on(node, [*parts, *node.inputs[3:]])


def _from_product(value: of.Value) -> list[of.Node]:
    """A plain FusedMatMul, and the nodes that rearrange its result into `value`; or nothing."""
    views: list[of.Node] = []
    while view := producer(value, ops.transpose, ops.reshape, fused_arrays.Regroup):
        views, value = [view, *views], view.inputs[0]
    product = producer(value, fused.FusedMatMul)
    if product is None or product.attrs["N"] or product.attrs["activation"] != "None":
        return []
    return [product, *views]
