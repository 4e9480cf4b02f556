"""The scope in which a model is traced to be run without Python."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from opforge.bridges.routes import is_deploying
from opforge.support.scope import setting


@contextmanager
def deployable() -> Iterator[None]:
    """Have calls on a framework's tensors choose only what needs no Python at run time.

    That is a kernel which the framework can trace, or else the op's decomposition. Tracing an op
    that has neither is a DispatchError. Save or export a model inside this block.
    """
    # JAX would reuse what it traced outside the block.
    has_jax = sys.modules.get("jax")
    retracing = importlib.import_module("opforge.bridges.jax.library").mode if has_jax else None
    with setting(is_deploying, True), retracing("deployable") if retracing else nullcontext():
        yield
