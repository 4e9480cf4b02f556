"""Functions that the standard lacks, and that most libraries have all the same."""

import importlib

from opforge_kernels.array_api.base import Namespace
from opforge_kernels.numpy.pointwise import Kernel

_KEPT_APART = {"jax.numpy": "jax.lax", "cupy": "cupyx.scipy.special"}


def extension(xp: Namespace, name: str) -> Kernel | None:
    if not hasattr(xp, name) and (apart := _KEPT_APART.get(getattr(xp, "__name__", ""))):
        xp = importlib.import_module(apart)
    return getattr(xp, name, None)
