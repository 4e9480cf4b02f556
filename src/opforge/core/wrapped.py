"""The handler of the arrays of opforge's own namespaces, so that a kernel may call ops on them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opforge.array_api import Array, unwrapped
from opforge.binding.binder import Dims
from opforge.core import handlers
from opforge.core.call import BoundCall, Call
from opforge.core.handlers import Blank, Handler, KeyFunction, Prepared, handler_of, key_of
from opforge.data.dtypes import DType
from opforge.support import trees


class _WrappedHandler(Handler):
    precedence = 5

    def bind(self, call: Call) -> BoundCall:
        inputs = list(map(unwrapped, call.inputs))
        return handlers.choose(inputs).bind(call._replace(inputs=inputs))

    def prepare(self, call: BoundCall, inputs: Sequence[Any]) -> Prepared:
        xp = next(x.xp for x in inputs if isinstance(x, Array))

        def run(*args: Any) -> Any:
            made, inputs = call.given(args)
            result = handlers.repeat(made, list(map(unwrapped, inputs)))
            return trees.map_leaves(lambda y: None if y is None else xp.wrap(y), result)

        return run

    def key_function(self, cls: type) -> KeyFunction:
        return lambda array: (cls, key_of(array.raw))

    def dtype_of(self, value: Array) -> DType:
        return value.element_type

    def dims_of(self, value: Array) -> Dims:
        return handler_of(value.raw).dims_of(value.raw)

    def constant_value(self, value: Array) -> Any:
        return handlers.constant_value(value.raw)

    def blank(self, value: Array) -> Blank:
        return handler_of(value.raw).blank(value.raw)


HANDLER = _WrappedHandler()
