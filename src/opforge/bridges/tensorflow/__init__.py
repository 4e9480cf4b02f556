"""The bridge to TensorFlow: eager calls run the kernel, and graphs call back to it."""


class _TensorFlowBridge:
    """Cloudpickles of release 0.1 hold one, and never use it."""
