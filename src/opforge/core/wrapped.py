"""Handlers of values that only hold another, such as the arrays of opforge's own namespaces."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from opforge.array_api import Array, unwrapped
from opforge.binding.binder import Dims
from opforge.core import handlers
from opforge.core.call import BoundCall, Call
from opforge.core.handlers import Blank, Handler, KeyFunction, Prepared, handler_of, key_of
from opforge.data.dtypes import DType
from opforge.dispatch.selection import Demand
from opforge.support import trees


class WrapperHandler(Handler):
    """It makes each call again, on what is inside."""

    @abstractmethod
    def unwrap(self, value: Any) -> Any:
        """Any value that is not one of its own stays as it is."""

    def bind(self, call: Call) -> BoundCall:
        inputs = list(map(self.unwrap, call.inputs))
        return handlers.choose(inputs).bind(call._replace(inputs=inputs))

    def prepare(self, call: BoundCall, inputs: Sequence[Any]) -> Prepared:
        def run(*args: Any) -> Any:
            made, inputs = call.given(args)
            return handlers.repeat(made, list(map(self.unwrap, inputs)))

        return run

    def foresee(self, call: BoundCall, inputs: Sequence[Any]) -> tuple[Demand, str]:
        inputs = list(map(self.unwrap, inputs))
        return handlers.choose(inputs).foresee(call, inputs)

    def key_function(self, cls: type) -> KeyFunction:
        return lambda value: (cls, key_of(self.unwrap(value)))

    def dtype_of(self, value: Any) -> DType:
        return handlers.dtype_of(self.unwrap(value))

    def dims_of(self, value: Any) -> Dims:
        return handler_of(inner := self.unwrap(value)).dims_of(inner)

    def blank(self, value: Any) -> Blank:
        return handler_of(inner := self.unwrap(value)).blank(inner)


class _ArrayHandler(WrapperHandler):
    """So that an array API kernel may call ops."""

    precedence = 5

    def unwrap(self, value: Any) -> Any:
        return unwrapped(value)

    def prepare(self, call: BoundCall, inputs: Sequence[Any]) -> Prepared:
        run, xp = super().prepare(call, inputs), next(x.xp for x in inputs if isinstance(x, Array))
        return lambda *args: trees.map_leaves(lambda y: y if y is None else xp.wrap(y), run(*args))

    def constant_value(self, value: Array) -> Any:
        return handlers.constant_value(value.raw)


HANDLER = _ArrayHandler()
