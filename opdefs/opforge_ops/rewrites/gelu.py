"""`x * (1 + erf(x / sqrt(2))) / 2`, with its three factors in any order."""

import math
from typing import Any

import opforge as of
from opforge.optimiser import rewrite
from opforge_ops import fused
from opforge_ops.library import ops
from opforge_ops.rewrites.forms import Form, Pattern, either, find, form
from opforge_ops.rewrites.operands import is_fusable


def _halved(x: Pattern) -> tuple[Form, Form]:
    return form(ops.mul, x, 0.5), form(ops.real_div, x, 2.0)


_SCALED = either(form(ops.real_div, "x", math.sqrt(2)), form(ops.mul, "x", math.sqrt(0.5)))
_ERF = form(ops.erf, _SCALED)
_SUM = form(ops.add_v2, _ERF, 1.0)
_FORMS = (
    *_halved(form(ops.mul, "x", _SUM)),
    form(ops.mul, either(*_halved("x")), _SUM),
    form(ops.mul, "x", either(*_halved(_SUM), form(ops.add_v2, either(*_halved(_ERF)), 0.5))),
)


@rewrite(ops.mul, ops.real_div, stage="gelu", needs=[ops.erf])
def fuse_gelu(node: of.Node) -> Any:
    match = find(node, *_FORMS) if is_fusable(node.outputs[0]) else None
    return fused.Gelu(match.named["x"]) if match else None
