"""Under `torch.fx.symbolic_trace`, a call becomes a node whose target is `to_torch(op)`.

The tracer knows no dtypes, so the call is checked when the graph runs. A pickled graph imports
each target from this module.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from opforge.bridges import to_torch
from opforge.bridges.torch import definition
from opforge.bridges.torch.compiling import storable
from opforge.bridges.torch.tensors import from_array
from opforge.core.handlers import Prepared
from opforge.core.op import Op
from opforge.core.results import namer
from opforge.data.tensor import unwrap
from opforge.defs.naming import parameter_name
from opforge.errors import ValidationError
from opforge.support import trees


def recorder(op: Op, label: str, args: Sequence[Any], attrs: Mapping[str, Any]) -> Prepared:
    op_def, target = op.op_def, to_torch(op, label=label)
    if op_def.has_effects or op_def.has_refs:
        torch.fx.node.has_side_effect(target)
    leaves = trees.leaves([args, attrs])
    tracer = next(x.tracer for x in leaves if isinstance(x, torch.fx.Proxy))
    inputs = trees.map_leaves(_as_input, tuple(args))
    keywords = {parameter_name(name): _as_attr(name, value) for name, value in attrs.items()}

    def record(*_: Any) -> Any:
        node = tracer.create_proxy("call_function", target, inputs, keywords)
        count, name = len(op_def.outputs), namer(op_def)
        outputs = [node] if count == 1 else [node[position] for position in range(count)]
        return name([*outputs, *[None] * len(op_def.residuals)]) if name else node

    return record


def _as_input(value: Any) -> Any:
    is_array = isinstance(value := unwrap(value), np.ndarray | np.generic)
    return from_array(np.array(value)) if is_array else value


def _as_attr(name: str, value: Any) -> Any:
    def plain(leaf: Any) -> Any:
        if isinstance(unwrap(leaf), np.ndarray):
            raise ValidationError(f"attr {name}: an fx graph holds no array. Pass nested lists")
        return leaf.item() if isinstance(leaf, np.generic) else storable(leaf)

    return trees.map_leaves(plain, value)


def __getattr__(name: str) -> Any:
    return definition.named(name).target()
