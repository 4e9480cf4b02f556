"""What a kernel's function gets besides plain arrays and attrs, which depends on its library."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from opforge.binding import functions
from opforge.binding.binder import Binding
from opforge.data.dtypes import DType
from opforge.support import trees
from opforge.support.classes import derives_from
from opforge.support.codegen import Function


class Dialect(NamedTuple):
    dtype: Callable[[DType], Any] | None = None
    """It gives the library's own dtype, for a type attr."""
    xp: Any = None

    def keywords(self, attrs: Mapping[str, Any], taken: Collection[str]) -> dict[str, Any]:
        keywords = functions.as_keywords(attrs, taken)
        if dtype := self.dtype:
            keywords = {name: _with_dtypes(dtype, value) for name, value in keywords.items()}
        return {"xp": self.xp} | keywords if self.xp and "xp" in taken else keywords

    @property
    def wraps(self) -> bool:
        """Whether the namespace is one of ours, which has an array class of its own."""
        return self.xp is not None and derives_from(type(self.xp), "opforge.array_api.Namespace")

    def on_plain_values(self, function: Function, binding: Binding) -> Function:
        """A kernel's function, for callers that know nothing of such a class."""
        if not self.wraps:
            return function
        layout, wrap = binding.inputs, self.xp.wrap

        def call(*args: Any, **keywords: Any) -> Any:
            inputs = enumerate(layout.spread(args))
            arrays = [x if i in binding.host_inputs else wrap(x) for i, x in inputs]
            return trees.map_leaves(self.xp.unwrap, function(*layout.group(arrays), **keywords))

        return call


PLAIN = Dialect()
"""That of a NumPy kernel."""


class Interpreter(ABC):
    """A kernel of ours around a user's function. Only the latter is to be addressed in dialect."""

    @abstractmethod
    def speaking(self, dialect: Dialect) -> Function: ...


def _with_dtypes(dtype: Callable[[DType], Any], value: Any) -> Any:
    items: Sequence[Any] = value if type(value) is tuple else ()
    if items and isinstance(items[0], DType):
        return tuple(map(dtype, items))
    return dtype(value) if isinstance(value, DType) else value
