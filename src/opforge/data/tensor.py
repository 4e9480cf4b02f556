"""Tensor: a mutable N-dimensional array whose operators call ops."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from opforge.data import arrays, cuda, dtypes, literals
from opforge.data.arrays import Array
from opforge.data.dtypes import DType, DTypeLike, as_dtype
from opforge.data.handles import Handle
from opforge.data.libraries import CPU, Library, get_device, library_of
from opforge.data.operators import Operators, apply
from opforge.data.shapes import Shape, is_integer
from opforge.errors import BoundsError, ValidationError
from opforge.support import trees
from opforge.support.messages import brief, plural

Sizes: TypeAlias = int | Iterable[int]

_new = object.__new__


def _in_place(role: str) -> Callable[[Tensor, Any], Any]:
    def update(self: Tensor, other: Any) -> Any:
        result = apply(role, self, other)
        if not isinstance(result, Tensor):  # a graph value has no data to store
            return result
        self._check_shape(result.shape)
        with _as_our_errors():
            self._array[...] = result._array
        return self

    return update


class Tensor(Operators):
    """An N-dimensional array that holds a copy of `data`.

    Python ints become int32 and floats float32. Arrays keep their dtype.

    >>> Tensor([3, 2]) * 2
    Tensor([6, 4], dtype=int32)
    """

    __slots__ = ("__weakref__", "_array")
    _array: Any

    def __init__(self, data: Any = (), dtype: DTypeLike | None = None) -> None:
        data = unwrap(data)
        device = library_of(data) or CPU
        wanted = None if dtype is None else as_dtype(dtype)
        if device is CPU:
            self._array = literals.to_array(data, wanted)
        elif wanted in (None, device.dtype_of(data)):
            self._array = device.copy(data)
        else:
            raise ValidationError(f"a Tensor on {device} keeps the dtype of its array")

    @staticmethod
    def zeros(shape: Sizes, dtype: DTypeLike = "float32") -> Tensor:
        """A Tensor of zeros, or of empty strings."""
        dtype = as_dtype(dtype)
        if dtype is dtypes.STRING:
            return wrap(CPU.empty(_known_sizes(shape), dtype))
        return wrap(np.zeros(_known_sizes(shape), dtype.numpy))

    @staticmethod
    def ones(shape: Sizes, dtype: DTypeLike = "float32") -> Tensor:
        """A Tensor of ones."""
        tensor = Tensor.zeros(shape, dtype)
        tensor.fill(1)
        return tensor

    @staticmethod
    def randn(shape: Sizes, seed: int | None = None, dtype: DTypeLike = "float32") -> Tensor:
        """Samples of the standard normal distribution."""
        if as_dtype(dtype).kind not in ("float", "complex"):
            raise ValidationError(f"randn needs a float or complex dtype, not {as_dtype(dtype)}")
        tensor = Tensor.zeros(shape, dtype)
        tensor.randomize(seed)
        return tensor

    @staticmethod
    def from_dlpack(source: Any) -> Tensor:
        """A Tensor that shares the memory of another library's array, on the CPU or on CUDA."""
        if not hasattr(source, "__dlpack__"):
            raise ValidationError(f"{brief(source)} does not support DLPack")
        if cuda.is_in_gpu_memory(source):
            return wrap(get_device(cuda.NAME).namespace.from_dlpack(source))
        return wrap(arrays.plain(np.from_dlpack(source)))

    @property
    def data(self) -> Any:
        """The array itself: writing to it changes the Tensor."""
        return self._array

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._device.dtype_of(self._array)

    @property
    def device(self) -> str:
        """The name of the device that holds the data, such as `"cpu"`."""
        return self._device.name

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return tuple(self._array.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def empty(self) -> bool:
        """Whether there are no elements."""
        return self.size == 0

    @property
    def channels(self) -> int:
        """The size of axis -3, or 1 if there is none. The rank must be 3 or less."""
        return self._image_shape[0]

    @property
    def rows(self) -> int:
        """The size of axis -2, or 1 if there is none. The rank must be 3 or less."""
        return self._image_shape[1]

    @property
    def cols(self) -> int:
        """The size of axis -1, or 1 if there is none. The rank must be 3 or less."""
        return self._image_shape[2]

    def copy(self) -> Tensor:
        """A Tensor with its own copy of the data, on the same device."""
        return wrap(self._device.copy(self._array))

    def to(self, device: str) -> Tensor:
        """This Tensor if it is on `device`, or else a copy there."""
        target = get_device(device)
        if target is self._device:
            return self
        with _as_our_errors():
            return wrap(target.receive(self._array, self._device))

    def tolist(self) -> Any:
        """The elements as nested Python lists."""
        return self._host.tolist()

    def item(self) -> Any:
        """The only element, as a Python scalar."""
        if self.size != 1:
            raise ValidationError(f"a Tensor of {self.size} elements is not a single value")
        return self._host.item()

    def at(self, channel: int, row: int | None = None, col: int | None = None) -> Any:
        """One channel as a writable view, or with `row` and `col` one element."""
        plane = self._image[_checked_index("channel", channel, self.channels)]
        if row is None and col is None:
            return wrap(plane)
        return plane[_checked_index("row", row, self.rows), _checked_index("col", col, self.cols)]

    def index(self, offset: int) -> Any:
        """The element at `offset` in row-major order."""
        return self._host.flat[_checked_index("offset", offset, self.size)]

    def set_data(self, data: Any) -> None:
        """Overwrite the elements with `data`, which must have this Tensor's shape."""
        values = self._convert(data)
        self._check_shape(values.shape)
        self[...] = values

    def fill(self, values: Any) -> None:
        """Set every element to a scalar, or to `size` values in row-major order."""
        array = self._convert(values)
        if array.ndim and array.size != self.size:
            raise ValidationError(f"fill needs {plural(self.size, 'value')}, not {array.size}")
        self[...] = array.reshape(self.shape) if array.ndim else array

    def randomize(self, seed: int | None = None) -> None:
        """Fill with standard normal samples, or for ints and bools with uniform ones."""
        if not (seed is None or (is_integer(seed) and seed >= 0)):
            raise ValidationError(f"seed is {brief(seed)}, but must be an int >= 0")
        random, dtype = np.random.default_rng(seed), self.dtype
        values: Array
        if dtype.kind == "float":
            values = random.standard_normal(self.shape)
        elif dtype.kind == "complex":
            values = random.standard_normal((*self.shape, 2)) @ np.array([1, 1j]) / math.sqrt(2)
        elif dtype.kind == "bool":
            values = random.random(self.shape) < 0.5
        elif dtype.kind == "int":
            low, high = int(dtype.limits.min), int(dtype.limits.max)
            wide = np.int64 if low else np.uint64
            values = random.integers(low, high, self.shape, wide, endpoint=True)
        else:
            raise ValidationError(f"there are no random values of type {dtype}")
        self._host[...] = values

    def pad(self, pads: Iterable[int], value: Any = 0) -> Tensor:
        """A new Tensor with `(up, bottom, left, right)` more rows and cols, set to `value`."""
        widths = tuple(pads) if isinstance(pads, Iterable) else ()
        if len(widths) != 4 or not all(is_integer(width) and width >= 0 for width in widths):
            raise ValidationError(
                f"pads is {brief(pads)}, but must be four ints >= 0: (up, bottom, left, right)"
            )
        if self._convert(value).ndim:
            raise ValidationError(f"the padding is one value, not {brief(value)}")
        up, bottom, left, right = widths
        source = np.atleast_2d(self._host)
        *outer, rows, cols = source.shape
        padded = Tensor.zeros((*outer, up + rows + bottom, left + cols + right), self.dtype)
        padded.fill(value)
        padded._array[..., up : up + rows, left : left + cols] = source
        return padded

    def flatten(self) -> Tensor:
        """A new one-dimensional Tensor, in row-major order."""
        return wrap(self._host.flatten())

    def reshape(self, *shape: Any) -> Tensor:
        """A new Tensor of the same elements in row-major order. One size may be -1."""
        with _as_our_errors():
            return wrap(self._host.flatten().reshape(*shape))

    def show(self) -> None:
        """Print the Tensor channel by channel."""
        images = self._host if self.ndim > 3 else self._image
        for position in np.ndindex(images.shape[:-2]):
            print(f"Channel {', '.join(map(str, position))}:\n{images[position]}")

    @property
    def _device(self) -> Library:
        return library_of(self._array) or CPU

    @property
    def _host(self) -> Array:
        if not isinstance(self._array, np.ndarray):
            raise ValidationError(f"the Tensor is on {self.device}; move it with .to('cpu')")
        return self._array

    @property
    def _image_shape(self) -> tuple[int, ...]:
        if self.ndim > 3:
            raise ValidationError(
                f"channels, rows and cols need rank 3 or less, but the shape is {self.shape}"
            )
        return (1,) * (3 - self.ndim) + self.shape

    @property
    def _image(self) -> Array:
        return self._host.reshape(self._image_shape)

    def _convert(self, values: Any) -> Array:
        return literals.to_array(unwrap(values), self.dtype)

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if shape != self.shape:
            raise ValidationError(f"the data has shape {shape}, but the Tensor has {self.shape}")

    def __getitem__(self, key: Any) -> Tensor:
        parts = _index_parts(key)
        if not any(part is ... for part in parts):
            parts = (*parts, ...)  # NumPy then gives a 0-d view, not a scalar
        with _as_our_errors():
            return wrap(self._array[parts])

    def __setitem__(self, key: Any, values: Any) -> None:
        array = self._convert(values)
        with _as_our_errors():
            self._host[_index_parts(key)] = array[()]

    __iadd__ = _in_place("add")
    __isub__ = _in_place("sub")
    __imul__ = _in_place("mul")
    __itruediv__ = _in_place("truediv")
    __ifloordiv__ = _in_place("floordiv")
    __imod__ = _in_place("mod")
    __ipow__ = _in_place("pow")

    def __eq__(self, other: object) -> Any:
        return self._compare(operator.eq, other)

    def __ne__(self, other: object) -> Any:
        return self._compare(operator.ne, other)

    def _compare(self, comparison: Callable[[Any, Any], Any], other: object) -> Any:
        """By NumPy's rules, since values of different dtypes can still be equal."""
        data = unwrap(other)
        if isinstance(data, Operators):
            return NotImplemented
        if isinstance(data, list | tuple) and self.dtype.kind in ("float", "complex"):
            data = self._convert(data)  # so that 0.1 equals the float32 that it became
        with _as_our_errors():
            return wrap(np.asarray(comparison(self._host, data)))

    def _reflected(self, role: str, left: Any) -> Any:
        if role in ("eq", "ne"):
            return self._compare(getattr(operator, role), left)
        return super()._reflected(role, left)

    def _in_numpy(self, ufunc: Any, method: str, inputs: Any, options: dict[str, Any]) -> Any:
        options = trees.map_leaves(unwrap, options)
        return getattr(ufunc, method)(*map(unwrap, inputs), **options)

    def __contains__(self, value: object) -> bool:
        return bool(np.any(self == value))

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind != "int":
            raise ValidationError(f"an index is one int, not {self.dtype}{Shape(self.shape)}")
        return int(self)

    def __len__(self) -> int:
        if not self.shape:
            raise ValidationError("a Tensor of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[position] for position in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._host, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self._array,)

    def __repr__(self) -> str:
        host = self._device.to_numpy(self._array)
        values = np.array2string(host, separator=", ", prefix="Tensor(")
        shape = f", shape={self.shape}" if self.empty or "..." in values else ""
        device = "" if self._device is CPU else f", device={self.device}"
        return f"Tensor({values}{shape}, dtype={self.dtype}{device})"


def wrap(array: Any) -> Tensor:
    """A Tensor around an array that is already in the form kernels get, with no copy."""
    tensor = _new(Tensor)
    tensor._array = array
    return tensor


def wrap_any(value: Any) -> Any:
    """The same for any arg of a kernel. A Handle or an absent input stays as it is."""
    if type(value) is list:
        return list(map(wrap_any, value))
    return value if value is None or isinstance(value, Handle) else wrap(value)


def unwrap(value: Any) -> Any:
    return value._array if isinstance(value, Tensor) else value


@contextmanager
def _as_our_errors() -> Iterator[None]:
    try:
        yield
    except IndexError as error:
        raise BoundsError(str(error)) from None
    except (TypeError, ValueError) as error:
        raise ValidationError(str(error)) from None


def _index_parts(key: Any) -> tuple[Any, ...]:
    return tuple(map(unwrap, key if isinstance(key, tuple) else (key,)))


def _known_sizes(sizes: Sizes) -> tuple[Any, ...]:
    shape = Shape([sizes] if isinstance(sizes, int | np.integer) else sizes)
    if not shape.is_known:
        raise ValidationError(f"a Tensor needs every size, but the shape is {shape}")
    return tuple(shape)


def _checked_index(name: str, index: Any, size: int) -> int:
    if not is_integer(index):
        raise ValidationError(f"{name} is {brief(index)}, but must be an int")
    if not 0 <= index < size:
        raise BoundsError(f"{name} is {index}, but must be >= 0 and < {size}")
    return int(index)
