"""The sizes that PyTorch and JAX hold as symbols while they trace. They calculate like ints.

Comparing one of PyTorch's limits the program to the sizes that give the same answer. One of
JAX's has no value at all, so comparing it raises, unless the answer holds for any size.
"""

from __future__ import annotations

import sys
from typing import Any

from opforge.support.classes import derives_from


def is_torchs(size: object) -> bool:
    return derives_from(type(size), "torch.SymInt")


def is_jaxs(size: object) -> bool:
    export = sys.modules.get("jax.export")
    return export is not None and bool(export.is_symbolic_dim(size))


def is_symbol(size: object) -> bool:
    return type(size) not in (int, float) and (is_torchs(size) or is_jaxs(size))


def is_negative(size: Any) -> bool:
    """Whether a size, which may be unknown or a symbol, is surely negative."""
    if is_torchs(size):
        return bool(sys.modules["torch.fx.experimental.symbolic_shapes"].guard_or_false(size < 0))
    return isinstance(size, int) and size < 0


def minimum(a: Any, b: Any) -> Any:
    """Unlike `min`, it compares no symbols."""
    if is_torchs(a) or is_torchs(b):
        return sys.modules["torch"].sym_min(a, b)
    return sys.modules["jax.core"].min_dim(a, b) if is_jaxs(a) or is_jaxs(b) else min(a, b)


def maximum(a: Any, b: Any) -> Any:
    if is_torchs(a) or is_torchs(b):
        return sys.modules["torch"].sym_max(a, b)
    return sys.modules["jax.core"].max_dim(a, b) if is_jaxs(a) or is_jaxs(b) else max(a, b)
