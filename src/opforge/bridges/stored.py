"""What pickles of release 0.1 name in three modules that are gone.

For `op.using`, `to_jax` and `to_tensorflow`, cloudpickle stored the code of a generated function,
which hands its arguments to a Caller.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opforge import bridges
from opforge.core import calling
from opforge.core.handlers import constant_value, dtype_of, run, shape_of
from opforge.core.results import _named_outputs
from opforge.defs.naming import parameter_name

__all__ = ["_named_outputs", "constant_value", "dtype_of", "shape_of"]

frontend_of = _is_tensorflows = object()


class Framework:
    """Its state has the framework's `name`."""

    def shortcut(self, *_: object) -> None:
        """With none, the stored code goes on to its Caller."""

    run = shortcut


class Caller:
    op: Any
    label: str
    _attrs: list[tuple[str, object]]
    _run: Any

    def __call__(self, inputs: Sequence[Any], attrs: Sequence[Any], name: str | None) -> Any:
        pairs = zip(self._attrs, attrs, strict=True)
        given = {parameter_name(attr): x for (attr, absent), x in pairs if x is not absent}
        if self._run is run:
            return self.op.using(self.label)(*inputs, **given, name=name)
        to_framework = getattr(bridges, f"to_{self._run.__self__.name}")
        return to_framework(self.op, label=self.label)(*inputs, **given, name=name)

    def refuse(self, extra: Sequence[Any], unknown: dict[str, Any]) -> None:
        calling.Caller(self.op).refuse(extra, unknown)

    make_call = Framework.shortcut
