"""The scope in which a model is traced to be run without Python."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from opforge.bridges.routes import is_deploying, may_deploy_compiled
from opforge.errors import ReleaseError
from opforge.support.scope import setting


@contextmanager
def deployable(*, compiled: bool = True) -> Iterator[None]:
    """Have calls on a framework's tensors choose only what needs no Python at run time.

    That is a kernel which the framework can trace or store as a native op, or else the op's
    decomposition. Tracing an op that has none is a DispatchError. Save or export a model inside
    this block. A native op needs its library from `opforge build`, so `compiled=False` leaves
    compiled kernels out.
    """
    with setting(is_deploying, True), setting(may_deploy_compiled, compiled), _retracing():
        yield


def _retracing() -> AbstractContextManager[Any]:
    """JAX would reuse what it traced outside the block."""
    if sys.modules.get("jax"):
        with suppress(ReleaseError):  # TensorFlow imports any JAX, even one that takes no ops
            from opforge.bridges.jax import private

            return private.traced_apart("deployable")
    return nullcontext()
