"""NumPy adds up floats of 16 bits in 16 bits, so a sum of ones in bfloat16 would stop at 256."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from opforge.support.classes import amended

_ACCUMULATING = (
    *("sum", "prod", "mean", "var", "std", "cumulative_sum", "cumulative_prod"),
    *("matmul", "tensordot", "vecdot"),
)


@functools.cache
def accumulating_widely(namespace: ModuleType) -> ModuleType:
    """A namespace like NumPy's, whose reductions round once, as those of the frameworks do."""
    present = (name for name in _ACCUMULATING if hasattr(namespace, name))
    return amended(namespace, **{name: _widened(getattr(namespace, name)) for name in present})


def _widened(function: Callable[..., Any]) -> Callable[..., Any]:
    def wide(*args: Any, **keywords: Any) -> Any:
        dtypes = {x.dtype for x in args if hasattr(x, "dtype")}
        if not any(map(_is_half, dtypes)):
            return function(*args, **keywords)
        wanted = keywords.pop("dtype", None) or (dtypes.pop() if len(dtypes) == 1 else None)
        if wanted is not None and not _is_half(wanted):
            return function(*args, dtype=wanted, **keywords)
        arrays = [x.astype("float32") if _is_half(getattr(x, "dtype", None)) else x for x in args]
        result = function(*arrays, **keywords)
        return result if wanted is None else result.astype(wanted)

    return wide


@functools.lru_cache(typed=True)
def _is_half(dtype: Any) -> bool:
    return "float16" in str(dtype)
