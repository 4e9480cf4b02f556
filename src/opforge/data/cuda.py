"""CuPy, the array library behind the device `cuda`. It is imported when that is first used."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any

from opforge.errors import ValidationError, require
from opforge.support.scope import outside_graphs

NAME = "cuda"

_DLPACK_DEVICE_TYPES = (2, 13)  # kDLCUDA and kDLCUDAManaged


def is_array_type(cls: type) -> bool:
    # An array cannot exist before CuPy has been imported.
    return issubclass(cls, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_in_gpu_memory(source: Any) -> bool:
    """Whether an object that supports DLPack has its data on a CUDA device."""
    locate = getattr(source, "__dlpack_device__", None)
    return locate is not None and locate()[0] in _DLPACK_DEVICE_TYPES


def load() -> ModuleType:
    """Import CuPy, and then the kernels that packages offer under `opforge.data.cuda`."""
    from importlib.metadata import entry_points

    cupy: ModuleType = require("cupy", extra="cuda")
    if not cupy.is_available():
        raise ValidationError(
            "device cuda needs an NVIDIA GPU and its driver, but CuPy finds none. "
            "To see why, run: python -c 'import cupy; cupy.show_config()'"
        )
    for entry in entry_points(group="opforge.data.cuda"):
        outside_graphs(importlib.import_module, entry.module)
    return cupy
