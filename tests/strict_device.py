"""A second device, on the array-api-strict library."""

import contextlib

import array_api_strict as xp
import numpy as np

import opforge as of
from opforge_kernels import array_api
from standard_kernels import kernels_restored

of.register_device(
    "strict",
    array_type=type(xp.zeros(1)),
    namespace=xp,
    from_numpy=xp.asarray,
    to_numpy=np.from_dlpack,
)


@contextlib.contextmanager
def standard_kernels():
    """Give the device all the kernels that `cuda` has, and take them away again for other tests."""
    with kernels_restored():
        array_api.register("strict", xp)
        yield


def there(array):
    return xp.asarray(array, copy=True)


def back(array):
    assert type(array) is type(xp.zeros(1))
    return np.from_dlpack(array)
