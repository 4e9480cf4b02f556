"""The libraries of arrays that kernels work on: a device's own, or a framework's on a device."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
from attrs import field, frozen

from opforge.data import arrays, cuda, dtypes
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.data.half_floats import accumulating_widely
from opforge.data.handles import Handle
from opforge.errors import (
    DeviceMismatchError,
    RegistrationError,
    ValidationError,
    check_replaceable,
)
from opforge.plugins import load_plugins
from opforge.support.location import Origin, user_origin
from opforge.support.messages import brief, listing, suggest

NUMPY = "numpy"


def unprotected(array: Any) -> Any:
    """The `read_only` of a library that has no such views."""
    return array


@frozen(eq=False, repr=False)
class Library:
    """An array type, its functions and dtypes, and how data moves to and from it."""

    name: str
    """That of its device."""
    array_type: type
    namespace: Any
    from_numpy: Callable[[Array], Any]
    to_numpy: Callable[[Any], Array]
    read_only: Callable[[Any], Any] = unprotected
    may_share_memory: Callable[[Any, Any], bool] = lambda a, b: True
    origin: Origin | None = None
    has_own_memory: bool = False
    """If not, `from_numpy` and `to_numpy` may give views."""
    framework: str = NUMPY
    """The `library=` of the kernels that take these arrays."""
    signals: tuple[type[Exception], ...] = ()
    """The exceptions that its own code is waiting for, which are no fault of a kernel's."""
    _dtypes: dict[Any, DType] = field(factory=dict, init=False)

    @property
    def xp(self) -> Any:
        """The namespace that an array API kernel gets."""
        return self.namespace

    def dtype_of(self, array: Any) -> DType:
        native = array.dtype
        if native not in self._dtypes:
            for dtype in dtypes.ALL:
                if (
                    dtype.kind != "opaque"
                    and self.has_dtype(dtype)
                    and native == self.native(dtype)
                ):
                    self._dtypes[native] = dtype
                    break
            else:
                raise ValidationError(f"arrays of dtype {native} are not supported")
        return self._dtypes[native]

    def dims_of(self, array: Any) -> tuple[Any, ...] | None:
        return tuple(array.shape)

    def holds(self, value: object) -> bool:
        return issubclass(type(value), self.array_type)

    def has_dtype(self, dtype: DType) -> bool:
        return hasattr(self.namespace, dtype.name) or dtype.kind == "opaque"

    def native(self, dtype: DType) -> Any:
        if not hasattr(self.namespace, dtype.name):
            raise ValidationError(f"device {self} has no dtype {dtype}")
        return getattr(self.namespace, dtype.name)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        return self.namespace.empty(shape, dtype=self.native(dtype))

    def contiguous(self, array: Any) -> Any:
        """Dense and row-major, and the same array if it is so already."""
        return self.namespace.asarray(array, order="C")

    def copy(self, array: Any) -> Any:
        return array if isinstance(array, Handle) else self.namespace.asarray(array, copy=True)

    def upload(self, value: Any) -> Any:
        """`from_numpy`, for what may also be a Handle."""
        return value if isinstance(value, Handle) else self.from_numpy(value)

    def receive(self, array: Any, source: Library) -> Any:
        """A copy here of an array that is on another device."""
        if isinstance(array, Handle):
            return array
        if not self.has_dtype(dtype := source.dtype_of(array)):
            raise ValidationError(f"device {self} has no dtype {dtype}")
        host = source.to_numpy(array)
        is_copied_anyway = self.has_own_memory or source.has_own_memory
        return self.from_numpy(host if is_copied_anyway else np.array(host))

    def detach(self, results: Iterable[Any], others: Iterable[Any]) -> list[Any]:
        """The results, copied where they may share memory with `others` or with each other."""
        detached, taken = [], [other for other in others if not isinstance(other, Handle)]
        for result in results:
            if not isinstance(result, Handle):
                shared = any(self.may_share_memory(result, other) for other in taken)
                taken.append(result := self.copy(result) if shared else result)
            detached.append(result)
        return detached

    def __reduce__(self) -> tuple[Any, ...]:
        return get_device, (self.name,)

    def __repr__(self) -> str:
        return self.name


class _Cpu(Library):
    __slots__ = ()

    @property
    def xp(self) -> Any:
        return accumulating_widely(importlib.import_module("array_api_compat.numpy"))

    def dtype_of(self, array: Array) -> DType:
        return arrays.dtype_of(array)

    def holds(self, value: object) -> bool:
        return issubclass(type(value), np.ndarray | np.generic)

    def native(self, dtype: DType) -> Any:
        return dtype.numpy

    def contiguous(self, array: Array) -> Array:
        return array if array.flags.c_contiguous and array.flags.aligned else array.copy()

    def has_dtype(self, dtype: DType) -> bool:
        return True

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        if dtype is dtypes.STRING:
            return np.full(shape, "", object)
        return np.empty(shape, dtype.numpy)

    def detach(self, results: Iterable[Any], others: Iterable[Any]) -> list[Any]:
        # Comparing owners is linear in the number of arrays; comparing every pair is not.
        detached: list[Any] = []
        taken: set[int] = set()
        for result in results:
            if isinstance(result, Handle):
                detached.append(result)
                continue
            if result.flags.writeable and isinstance(owner := arrays.owner(result), np.ndarray):
                taken = taken or {id(arrays.owner(other)) for other in others}
                if id(owner) not in taken:
                    taken.add(id(owner))
                    detached.append(result)
                    continue
            detached.append(result.copy())
        return detached


class _Cuda(Library):
    """CuPy takes bfloat16 from ml_dtypes, and has no name of its own for it."""

    __slots__ = ()

    @property
    def xp(self) -> Any:
        return accumulating_widely(self.namespace)

    def has_dtype(self, dtype: DType) -> bool:
        return dtype.name == "bfloat16" or Library.has_dtype(self, dtype)

    def native(self, dtype: DType) -> Any:
        return dtype.numpy if dtype.name == "bfloat16" else Library.native(self, dtype)


CPU: Library = _Cpu("cpu", np.ndarray, np, np.asarray, np.asarray, arrays.read_only)

_devices = {CPU.name: CPU}


class DeviceScope(NamedTuple):
    """What `of.device` says. It may enclose a graph that does not exist yet."""

    device: Library | None = None
    fallback: bool = False
    host_data_follows: bool = False
    """Whether inputs on the CPU join the others on their device, as literals always do."""


NO_DEVICE = DeviceScope()
device_scope: ContextVar[DeviceScope] = ContextVar("device_scope", default=NO_DEVICE)


def register_device(
    name: str,
    *,
    array_type: type,
    namespace: Any,
    from_numpy: Callable[[Array], Any],
    to_numpy: Callable[[Any], Array],
    read_only: Callable[[Any], Any] | None = None,
    may_share_memory: Callable[[Any, Any], bool] | None = None,
    replace: bool = False,
) -> None:
    """Send calls on instances of `array_type` to the kernels of a new device.

    `namespace` is the library's array API module. `read_only` gives a view that refuses writes,
    if the library has those. Without `may_share_memory`, every result is copied to be safe.
    """
    name, origin = device_name(name), user_origin()
    if not isinstance(array_type, type):
        raise RegistrationError(f"array_type must be a class, not {brief(array_type)}")
    if name in (CPU.name, cuda.NAME):
        raise RegistrationError(f"device {name} is built in and cannot be replaced")
    if cuda.is_array_type(array_type):
        raise RegistrationError(f"{array_type.__name__} arrays belong to device {cuda.NAME}")
    for other in list(_devices.values()):
        if other.name == name and other.origin:
            check_replaceable(f"device {name}", other.origin, origin, replace)
        elif issubclass(array_type, other.array_type):
            raise RegistrationError(f"{array_type.__name__} arrays belong to device {other}")
    optional = {"read_only": read_only, "may_share_memory": may_share_memory}
    given: dict[str, Any] = {key: value for key, value in optional.items() if value is not None}
    _devices[name] = Library(
        name, array_type, namespace, from_numpy, to_numpy, origin=origin, **given
    )


def device_name(name: object) -> str:
    """A device's name in its usual form. TensorFlow writes `CPU` where we write `cpu`."""
    if not (isinstance(name, str) and name and name.isprintable()):
        raise RegistrationError(f"a device's name is a string such as 'cpu', not {brief(name)}")
    return name.lower()


def get_device(name: str) -> Library:
    name = device_name(name)
    if name not in _devices:
        load_plugins()
        if name == cuda.NAME:
            _devices.setdefault(name, _cuda_device())
    if name not in _devices:
        known = sorted({*_devices, cuda.NAME})
        hint = suggest(name, known) or f". There are: {listing(known)}"
        raise ValidationError(f"unknown device {brief(name)}{hint}")
    return _devices[name]


def _cuda_device() -> Library:
    cupy = cuda.load()
    # An upload that has finished is safe from writes to its source, and ready for every stream.
    upload = functools.partial(cupy.asarray, blocking=True)
    return _Cuda(
        cuda.NAME,
        cupy.ndarray,
        cupy,
        upload,
        cupy.asnumpy,
        may_share_memory=cupy.may_share_memory,
        has_own_memory=True,
    )


def library_of(value: object) -> Library | None:
    """The device whose array this is, if any."""
    if type(value) is np.ndarray:
        return CPU
    for device in list(_devices.values()):
        if isinstance(value, device.array_type):
            return device
    return get_device(cuda.NAME) if cuda.is_array_type(type(value)) else None


def common_device(devices: Sequence[Library | None], names: Sequence[str]) -> Library:
    """The one device that some inputs are on. A literal, marked None, fits anywhere."""
    placed = {device: name for device, name in zip(devices, names, strict=True) if device}
    if len(placed) > 1:
        places = listing(f"{name} is on {device}" for device, name in placed.items())
        raise DeviceMismatchError(
            f"needs its inputs on one device, but {places}. "
            "Move them with Tensor.to(), or in a graph place the node with of.device()"
        )
    return next(iter(placed), CPU)
