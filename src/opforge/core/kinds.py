"""The kinds of value that ops take besides data, and the module whose HANDLER takes each.

Most of those modules lie in higher layers, so this table is the one way in which a call goes up.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Sequence
from typing import Any

from opforge.support.classes import derives_from

DATA = "opforge.core.eager"
TAPE = "opforge.core.tape"
UNSAVED = "opforge.core.unsaved"
WRAPPED = "opforge.core.wrapped"
GRAPH = "opforge.graph.handler"
TORCH = "opforge.bridges.torch.handler"
JAX = "opforge.bridges.jax.handler"
TENSORFLOW = "opforge.bridges.tensorflow.handler"
KERAS_VARIABLE = "opforge.bridges.keras.variables"
KERAS_TENSOR = "opforge.bridges.keras.symbolic"
DASK = "opforge.bridges.dask"

FX = "opforge.bridges.torch.fx"
"""Its values have no dtypes, so no call on them can be bound. It has a `recorder` instead."""

_CLASSES = {
    TAPE: ["opforge.core.tape.Tracer"],
    UNSAVED: ["opforge.core.unsaved.Unsaved"],
    WRAPPED: ["opforge.array_api.Array"],
    GRAPH: ["opforge.graph.node.Value"],
    KERAS_VARIABLE: ["keras.Variable"],
    KERAS_TENSOR: ["keras.KerasTensor"],
    TORCH: ["torch.Tensor"],
    JAX: ["jax.Array", "jax.core.Tracer"],
    TENSORFLOW: ["tensorflow.Variable"],
    DASK: ["dask.array.Array"],
}


def are_recorded(args: Sequence[Any]) -> bool:
    """Whether an arg is one of FX's values, or a list that holds one."""
    if (fx := sys.modules.get("torch.fx.proxy")) is None:
        return False
    items = itertools.chain(args, *[arg for arg in args if isinstance(arg, list | tuple)])
    return any(issubclass(cls, fx.Proxy) for cls in set(map(type, items)))


def kind_of(cls: type) -> str:
    """DATA stands for arrays, Tensors and literals, and for all that no op takes."""
    # TensorFlow's tensors have no one base class, and a wrapper above may pass for one of them.
    otherwise = TENSORFLOW if hasattr(cls, "__tf_tensor__") else DATA
    return next((kind for kind, paths in _CLASSES.items() if derives_from(cls, *paths)), otherwise)
