"""CuPy, the array library behind the device `cuda`. It is imported when that is first used."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from opforge.errors import ValidationError, require
from opforge.plugins import load_plugins
from opforge.support.classes import derives_from

NAME = "cuda"

_DLPACK_DEVICE_TYPES = (2, 13)  # kDLCUDA and kDLCUDAManaged


def is_array_type(cls: type) -> bool:
    return derives_from(cls, "cupy.ndarray")


def is_in_gpu_memory(source: Any) -> bool:
    """Whether an object that supports DLPack has its data on a CUDA device."""
    locate = getattr(source, "__dlpack_device__", None)
    return locate is not None and locate()[0] in _DLPACK_DEVICE_TYPES


def load() -> ModuleType:
    """Import CuPy, and then the kernels that packages offer under `opforge.cuda`."""
    cupy: ModuleType = require("cupy", extra="cuda")
    if not cupy.is_available():
        raise ValidationError(
            "device cuda needs an NVIDIA GPU and its driver, but CuPy finds none. "
            "To see why, run: python -c 'import cupy; cupy.show_config()'"
        )
    load_plugins("cuda")
    return cupy
