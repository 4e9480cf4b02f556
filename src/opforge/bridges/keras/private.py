"""All that the bridge uses of Keras beyond its public API, and why."""

from __future__ import annotations

from opforge.releases import private_hooks


def autocast_dtype() -> str | None:
    """That of the running layer in a mixed model. Only the global policy is public."""
    with private_hooks("keras"):
        from keras.src.backend.common.variables import get_autocast_scope

        scope = get_autocast_scope()
        return None if scope is None else scope.dtype
