"""An op in the config of a Keras model, which names it and holds no code."""

from __future__ import annotations

import gc
import secrets
from collections.abc import Mapping
from typing import Any

import keras
from attrs import asdict, evolve, frozen

from opforge.bridges.keras.symbolic import OpCall
from opforge.core.calling import Variant
from opforge.core.op import Op, live_ops
from opforge.core.registry import DEFAULT
from opforge.errors import FormatError
from opforge.plugins import is_standard, load_plugins
from opforge.releases import require_supported
from opforge.support.location import MAIN
from opforge.support.messages import brief, listing

_TOKEN = object()
"""The key of an op's token in its `memo`."""


@frozen
class _Reference:
    """What a config says of an op. Saved models hold these fields."""

    name: str
    module: str | None
    """The one that declared it. A standard op has None."""
    in_default_registry: bool
    inputs: list[str]
    """Only those that are required, since an op may gain an optional one."""
    outputs: list[str]
    token: str | None = None
    """It stands for the op in this process, if the fields above would not find it alone."""

    @staticmethod
    def to(op: Op) -> _Reference:
        inputs = [arg.name for arg in op.op_def.inputs if not arg.is_optional]
        outputs = [arg.name for arg in op.op_def.outputs]
        reference = _Reference(op.name, _module_of(op), op._registry is DEFAULT, inputs, outputs)
        if _TOKEN not in op.memo and reference._candidates() != [op]:
            op.memo.setdefault(_TOKEN, secrets.token_hex(8))
        return evolve(reference, token=op.memo.get(_TOKEN))

    def resolve(self) -> Op:
        given = keras.saving.get_registered_object(self.name)
        given = given.op if isinstance(given, Variant) else given
        if isinstance(given, Op) and self.module is not None:
            return given
        found = self._candidates()
        if len(found) != 1:
            raise self._error(self._why_not(found))
        here = _Reference.to(found[0])
        if (here.inputs, here.outputs) != (self.inputs, self.outputs):
            raise self._error(
                f"it had the inputs {self.inputs} and the outputs {self.outputs}, but the op at "
                f"{found[0].origin} has {here.inputs} and {here.outputs}. Declare it as it was"
            )
        return found[0]

    def _candidates(self) -> list[Op]:
        load_plugins()
        if sum(map(self._may_be, live_ops())) > 1:
            gc.collect()  # a cell that is run again may leave its old registry as garbage
        return list(filter(self._may_be, live_ops()))

    def _may_be(self, op: Op) -> bool:
        if self.token:
            return self.token == op.memo.get(_TOKEN)
        if op.name != self.name or (op._registry and not op._registry._holds(op)):
            return False
        if self.in_default_registry != (op._registry is DEFAULT):
            return False
        # The default registry has one op of a name, which may move between a script and a module.
        modules = {self.module, _module_of(op)}
        return len(modules) == 1 or (self.in_default_registry and MAIN in modules)

    def _why_not(self, found: list[Op]) -> str:
        if found:
            return f"it could be the op at {listing(str(op.origin) for op in found)}. Keep only one"
        if self.token:
            return "it had been declared again, or had a namesake. Save the model anew"
        if self.module is None:
            return "it is a standard op, which this opforge lacks. Upgrade opforge"
        registry = "the default registry" if self.in_default_registry else "a Registry of its own"
        return f"the module {brief(self.module)} declared it, in {registry}. Import or declare it"

    def _error(self, problem: str) -> FormatError:
        remedy = f", or pass custom_objects={{{brief(self.name)}: op}}" if self.module else ""
        return FormatError(
            f"the Keras model's op {brief(self.name)} is not here: {problem}{remedy}"
        )


def make_serializable() -> None:
    """Give handles the two methods that Keras looks for, and tell Keras of their classes."""
    for cls in Op, Variant:
        setattr(cls, "get_config", _get_config)  # noqa: B010 (mypy knows no such method)
        setattr(cls, "from_config", staticmethod(_from_config))  # noqa: B010
    for serializable in Op, Variant, OpCall:
        keras.saving.register_keras_serializable("opforge")(serializable)


def _get_config(handle: Op | Variant) -> dict[str, Any]:
    require_supported("keras")
    make_serializable()  # a program may have cleared Keras's custom objects
    op, label = (handle, "") if isinstance(handle, Op) else (handle.op, handle.label)
    return {"op": asdict(_Reference.to(op)), "label": label}


def _from_config(config: Mapping[str, Any]) -> Any:
    require_supported("keras")
    op = _Reference(**config["op"]).resolve()
    return op.using(config["label"]) if config["label"] else op


def _module_of(op: Op) -> str | None:
    return None if is_standard(op.origin) else op.origin.importer or op.origin.module
