"""The bridge to JAX."""


class _JaxBridge:
    """Cloudpickles of release 0.1 hold one, and never use it."""
