"""Functions that the standard lacks, and that most libraries have all the same."""

import importlib
import itertools

from opforge_kernels.array_api.base import Namespace
from opforge_kernels.numpy.pointwise import Kernel

_KEPT_APART = {
    "array_api_compat.torch": ["torch.nn.functional"],
    "cupy": ["cupyx.scipy.special"],
    "jax.numpy": ["jax.lax", "jax.nn"],
}


def extension(xp: Namespace, name: str) -> Kernel | None:
    apart = map(importlib.import_module, _KEPT_APART.get(getattr(xp, "__name__", ""), []))
    return next((getattr(x, name) for x in itertools.chain([xp], apart) if hasattr(x, name)), None)
