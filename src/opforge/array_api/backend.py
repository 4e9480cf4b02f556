"""The primitives that a namespace computes with."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

from opforge.array_api.array import Array
from opforge.data.dtypes import DType
from opforge.errors import NotCoveredError

Raw: TypeAlias = Any
"""One of a back end's own values."""
RawSize: TypeAlias = Any
"""An int, or a raw int64 scalar."""
Dims: TypeAlias = tuple[int | None, ...]


class Backend(ABC):
    """One kind of value. Its primitives get checked arguments, of dtypes that already agree."""

    title: str
    """Its values, in messages."""
    array_type: type[Array] = Array
    functions: Mapping[str, Callable[..., Raw]]
    """What works element by element and broadcasts, mostly under the standard's names."""

    def refusal(self, what: str, remedy: str = "") -> NotCoveredError:
        remedy = remedy or "Write it with other functions, or give the op another kernel"
        return NotCoveredError(f"{what} is not covered over {self.title}. {remedy}")

    @abstractmethod
    def native_dtype(self, dtype: DType) -> Any: ...

    @abstractmethod
    def as_dtype(self, native: Any) -> DType: ...

    @abstractmethod
    def adopt(self, value: Any) -> Raw | None:
        """A raw value for a tensor that came from outside the namespace. None for all else."""

    @abstractmethod
    def constant(self, data: NDArray[Any], dtype: DType) -> Raw: ...

    @abstractmethod
    def dtype_of(self, x: Raw) -> DType: ...

    @abstractmethod
    def dims_of(self, x: Raw) -> Dims | None: ...

    @abstractmethod
    def device_of(self, x: Raw) -> Any: ...

    @abstractmethod
    def data_of(self, x: Raw) -> NDArray[Any] | None:
        """None unless the data is at hand."""

    @abstractmethod
    def measure(self, x: Raw, axis: int) -> Raw:
        """The size of an axis, as an int64 scalar."""

    @abstractmethod
    def with_dims(self, x: Raw, dims: Dims) -> Raw:
        """`x`, with sizes that shape inference may have missed."""

    @abstractmethod
    def cast(self, x: Raw, dtype: DType) -> Raw: ...

    @abstractmethod
    def count_up(self, stop: RawSize) -> Raw:
        """The int64 vector `0, 1, ..., stop - 1`."""

    @abstractmethod
    def reduce(self, name: str, x: Raw, axes: Sequence[int], keepdims: bool) -> Raw:
        """The sum, prod, mean, max, min, all or any, in the dtype of `x`."""

    @abstractmethod
    def accumulate(self, name: str, x: Raw, axis: int) -> Raw:
        """The running sum or prod."""

    @abstractmethod
    def locate(self, name: str, x: Raw, axis: int) -> Raw:
        """The argmax or argmin of integers: the first such index, as an int64."""

    @abstractmethod
    def coordinates(self, x: Raw) -> Raw:
        """An int64 matrix, with a row for each true element."""

    @abstractmethod
    def reshape(self, x: Raw, sizes: Sequence[RawSize]) -> Raw: ...

    @abstractmethod
    def broadcast_to(self, x: Raw, sizes: Sequence[RawSize]) -> Raw: ...

    @abstractmethod
    def tile(self, x: Raw, counts: Sequence[RawSize]) -> Raw: ...

    @abstractmethod
    def expand_dims(self, x: Raw, axis: int) -> Raw: ...

    @abstractmethod
    def squeeze(self, x: Raw, axes: Sequence[int]) -> Raw: ...

    @abstractmethod
    def permute_dims(self, x: Raw, axes: Sequence[int]) -> Raw: ...

    @abstractmethod
    def concat(self, parts: Sequence[Raw], axis: int) -> Raw:
        """Of two or more parts."""

    @abstractmethod
    def stack(self, parts: Sequence[Raw], axis: int) -> Raw: ...

    @abstractmethod
    def subscript(self, x: Raw, key: tuple[Any, ...]) -> Raw:
        """NumPy's basic indexing. An index, or a bound of a slice, is a RawSize."""

    @abstractmethod
    def take(self, x: Raw, indices: Raw, axis: int) -> Raw:
        """The axes of `indices` replace `axis`. They do not count from the end."""

    @abstractmethod
    def matmul(self, x: Raw, y: Raw) -> Raw:
        """Of matrices, or of stacks of them that broadcast."""
