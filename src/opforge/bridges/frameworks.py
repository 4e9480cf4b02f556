"""Recognises each framework's tensors without importing it, and loads its bridge on first use."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from opforge.core.call import Call, Outcome, framework_tensor_tests
from opforge.core.handlers import Frontend, register_frontend
from opforge.core.op import Op
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.data.shapes import Shape
from opforge.errors import ValidationError, require
from opforge.support.caching import cached_property
from opforge.support.messages import brief

if TYPE_CHECKING:
    from opforge.bridges.bridge import Bridge


class Framework(Frontend):
    def __init__(self, name: str, is_tensor_type: Callable[[type], bool]) -> None:
        self.name, self._is_tensor_type = name, is_tensor_type
        register_frontend(self)
        framework_tensor_tests.append(is_tensor_type)

    @cached_property
    def bridge(self) -> Bridge:
        require(self.name, extra=self.name)
        bridge: Bridge = importlib.import_module(f"opforge.bridges.{self.name}").BRIDGE
        return bridge

    def native(self, op: Op, label: str) -> Callable[..., Any]:
        if not isinstance(op, Op):
            raise ValidationError(f"to_{self.name} takes an op, not {brief(op)}")
        op.using(label)  # checks the declaration and the label
        return self.bridge.native(op, label)

    def claims(self, cls: type) -> bool:
        return self._is_tensor_type(cls)

    def run(self, call: Call) -> Outcome:
        return self.bridge.run(call)

    def shortcut(self, call: Call) -> Callable[..., Any] | None:
        return self.bridge.shortcut(call)

    def dtype_of(self, value: Any) -> DType:
        return self.bridge.dtype_of(value)

    def shape_of(self, value: Any) -> Shape:
        return Shape(self.bridge.dims_of(value))

    def constant_value(self, value: Any) -> Array | None:
        return self.bridge.constant_value(value)


def _derives_from(*paths: str) -> Callable[[type], bool]:
    def test(cls: type) -> bool:
        # An instance cannot exist before its framework has been imported.
        places = (path.rpartition(".") for path in paths)
        bases = (getattr(sys.modules.get(module), name, ()) for module, _, name in places)
        return issubclass(cls, tuple(bases))

    return test


def _is_tensorflows(cls: type) -> bool:
    # Tensors have this method, and so have Keras's variables, which derive from no class of theirs.
    return hasattr(cls, "__tf_tensor__") or _derives_from("tensorflow.Variable")(cls)


TORCH = Framework("torch", _derives_from("torch.Tensor"))
JAX = Framework("jax", _derives_from("jax.Array", "jax.core.Tracer"))
TENSORFLOW = Framework("tensorflow", _is_tensorflows)
DASK = Framework("dask", _derives_from("dask.array.Array"))


def hide_from_compilers(cls: type, stand_in: Callable[[Any], Any]) -> None:
    """Keep the compilers that rewrite Python out of the code behind a callable class.

    `tf.function` then calls an instance as it is, and `torch.compile` traces `stand_in(instance)`.
    """
    marks = {
        "autograph_info__": None,
        "__script_if_tracing_wrapper": True,
        "__original_fn": property(lambda self: stand_in(self) if "torch" in sys.modules else None),
    }
    for name, mark in marks.items():
        setattr(cls, name, mark)


hide_from_compilers(Op, lambda op: cast(Any, TORCH.native(op, "")).stand_in(for_handle=True))
