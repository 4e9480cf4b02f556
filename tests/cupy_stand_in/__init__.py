"""A stand-in for CuPy that computes on the host, so that the code around CuPy runs without a GPU.

Like CuPy, it has its own array type, mixes with no ndarray, and gives no scalars. It has those of
CuPy's gaps that the kernels work around, but says nothing about CuPy itself or about a GPU.
"""

import contextlib
import sys
from types import SimpleNamespace
from unittest import mock

import ml_dtypes
import numpy as np

import opforge as of
from cupy_stand_in.raw import RawModule as RawModule
from opforge.data import libraries as devices
from opforge_kernels.array_api import extensions
from standard_kernels import kernels_restored

transfers = []
"""The direction and shape of each copy to or from the device."""

_DTYPES = (
    *("bool", "float16", "float32", "float64", "complex64", "complex128"),
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
)


def _unwrapped(value):
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    if type(value) in (list, tuple):
        return type(value)(map(_unwrapped, value))
    return value.memory if isinstance(value, ndarray) else value


def _on_device(function):
    def call(*args, **keywords):
        result = function(*_unwrapped(args), **{k: _unwrapped(v) for k, v in keywords.items()})
        return ndarray(np.asarray(result)) if hasattr(result, "dtype") else result

    return call


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, memory):
        self.memory = memory
        self.shape, self.dtype = memory.shape, memory.dtype
        self.ndim, self.size = memory.ndim, memory.size

    def __array_ufunc__(self, ufunc, method, *args, **keywords):
        return _on_device(getattr(ufunc, method))(*args, **keywords)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __dlpack__(self, *, stream=None, **options):
        return self.memory.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.memory.__dlpack_device__()

    __getitem__ = _on_device(np.ndarray.__getitem__)
    __setitem__ = _on_device(np.ndarray.__setitem__)
    __bool__, __int__ = _on_device(bool), _on_device(int)
    astype = _on_device(np.ndarray.astype)
    mT = property(_on_device(np.matrix_transpose))


def __getattr__(name):
    if name.startswith("_") or not callable(found := getattr(np, name)):
        raise AttributeError(name)
    if isinstance(found, type) and name not in _DTYPES:
        raise AttributeError(name)
    return found if name in _DTYPES else _on_device(found)


finfo, iinfo = np.finfo, np.iinfo


def _without_bfloat16(function):
    def call(*args):
        result = np.asarray(function(*args))
        return result.astype(np.float32) if result.dtype == ml_dtypes.bfloat16 else result

    return _on_device(call)


where, round = _without_bfloat16(np.where), _without_bfloat16(np.round)
remainder = _on_device(lambda x, y: x - np.floor(x / y) * y)


def is_available():
    return True


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    if isinstance(a, ndarray):
        return ndarray(np.asarray(a.memory, dtype, order, copy=copy))
    memory = np.array(a, dtype, order=order)
    if memory.dtype.name not in (*_DTYPES, "bfloat16"):
        raise ValueError(f"Unsupported dtype {memory.dtype}")
    transfers.append(("up", memory.shape))
    return ndarray(memory)


def asnumpy(a):
    transfers.append(("down", a.shape))
    return a.memory.copy()


def may_share_memory(a, b):
    return np.may_share_memory(a.memory, b.memory)


def from_dlpack(array):
    return ndarray(np.from_dlpack(array))


@contextlib.contextmanager
def installed():
    """Have `import cupy` give this module, and afterwards forget the device and its kernels."""
    special = SimpleNamespace(
        erf=_on_device(lambda x: of.ops.erf(x)), erfc=_on_device(lambda x: of.ops.erfc(x))
    )
    fakes = {"cupy": sys.modules[__name__], "cupyx.scipy.special": special}
    before = {name: sys.modules.pop(name, None) for name in (*fakes, "opforge_kernels.cuda")}
    sys.modules.update(fakes)
    try:
        with (
            kernels_restored(),
            mock.patch.dict(devices._devices, cpu=devices.CPU, clear=True),
            mock.patch.dict(extensions._KEPT_APART, {__name__: extensions._KEPT_APART["cupy"]}),
        ):
            yield sys.modules[__name__]
    finally:
        for name, module in before.items():
            sys.modules.pop(name, None)
            if module:
                sys.modules[name] = module
