"""The array object that a kernel gets."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, TypeAlias

from opforge.data.dtypes import INT64, DType
from opforge.data.shapes import Shape, UnknownRankError
from opforge.data.unranked import cause_of
from opforge.errors import NotCoveredError, ValidationError
from opforge.support.caching import cached_property

if TYPE_CHECKING:
    from opforge.array_api.namespace import Namespace

Size: TypeAlias = "int | Array"
"""An int, or where it is unknown while tracing, a weak integer scalar."""
_Operator: TypeAlias = "Callable[[Array, Any], Array]"


def _unary(name: str) -> Callable[[Array], Array]:
    return lambda self: getattr(self.xp, name)(self)


def _forward(name: str) -> _Operator:
    return lambda self, other: (
        NotImplemented if other is None else getattr(self.xp, name)(self, other)
    )


def _both_ways(name: str) -> tuple[_Operator, _Operator]:
    return _forward(name), lambda self, other: getattr(self.xp, name)(other, self)


class Array:
    """A back end's value, `raw`, with the attributes and operators of the standard.

    One that `is_weak` stands for a Python number, such as a size or what was computed from sizes.
    Like that number, it takes the dtype of the array that it meets.
    """

    _compute: Callable[[], Any]
    _shape_type: ClassVar[type[tuple[Size, ...]]] = tuple

    def __init__(self, xp: Namespace, raw: Any, is_weak: bool = False) -> None:
        self.xp, self.raw, self.is_weak = xp, raw, is_weak

    @cached_property
    def raw(self) -> Any:
        return self._compute()

    @cached_property
    def element_type(self) -> DType:
        """The dtype, as opforge names it."""
        return self.xp.backend.dtype_of(self.raw)

    @cached_property
    def known_dims(self) -> tuple[int | None, ...] | None:
        """The shape, with None for each unknown size, or for an unknown rank."""
        return self.xp.backend.dims_of(self.raw)

    @property
    def dtype(self) -> Any:
        return self.xp.dtype(self.element_type)

    @property
    def device(self) -> Any:
        return self.xp.backend.device_of(self.raw)

    @cached_property
    def shape(self) -> tuple[Size, ...]:
        dims = enumerate(self._ranked_dims())
        return self._shape_type(
            self._unknown_size(axis) if size is None else size for axis, size in dims
        )

    @property
    def ndim(self) -> int:
        return len(self._ranked_dims())

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def T(self) -> Array:
        if self.ndim != 2:
            raise ValidationError(f".T needs a matrix, not {self}. Use .mT or xp.permute_dims")
        return self.mT

    @property
    def mT(self) -> Array:
        return self.xp.matrix_transpose(self)

    def to_device(self, device: Any, /, *, stream: Any = None) -> Self:
        return self

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Namespace:
        return self.xp

    def __getitem__(self, key: Any) -> Array:
        return self.xp.subscript(self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise self.xp.backend.refusal("item assignment", "Use xp.where or xp.concat")

    def __len__(self) -> int:
        if not self.ndim:
            raise ValidationError(f"{self} has no axis, and so no length")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Array]:
        return iter(self.xp.unstack(self))

    def __bool__(self) -> bool:
        return bool(self._number("a condition"))

    def __int__(self) -> int:
        return int(self._number("int()"))

    def __index__(self) -> int:
        return operator.index(self._number("a Python int"))

    def __float__(self) -> float:
        return float(self._number("float()"))

    def __complex__(self) -> complex:
        return complex(self._number("complex()"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise ValidationError(
            f"NumPy cannot take {self}, as it could be neither traced nor differentiated. Use xp"
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or hasattr(type(self), name) or name in ("xp", "is_weak"):
            raise AttributeError(name)
        remedy = f"Write xp.{name}(x, ...)" if hasattr(self.xp, name) else "Use a function of xp"
        raise NotCoveredError(f"the array API standard gives arrays no .{name}. {remedy}")

    def __repr__(self) -> str:
        return f"Array({self.element_type}, {Shape(self.known_dims)})"

    __str__ = __repr__
    __array_ufunc__ = None  # so that `ndarray * self` comes to __rmul__
    __hash__ = None  # type: ignore[assignment]

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("pow")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("bitwise_left_shift")
    __rshift__, __rrshift__ = _both_ways("bitwise_right_shift")
    __eq__: Callable[[Array, Any], Any] = _forward("equal")
    __ne__: Callable[[Array, Any], Any] = _forward("not_equal")
    __lt__ = _forward("less")
    __le__ = _forward("less_equal")
    __gt__ = _forward("greater")
    __ge__ = _forward("greater_equal")
    __pos__ = _unary("positive")
    __neg__ = _unary("negative")
    __abs__ = _unary("abs")
    __invert__ = _unary("bitwise_invert")

    def _ranked_dims(self) -> tuple[int | None, ...]:
        if self.known_dims is None:
            raise UnknownRankError(
                "the kernel needs the rank of an array, which is unknown while tracing. "
                f"{cause_of(getattr(self.raw, 'shape', None))}"
            )
        return self.known_dims

    def _unknown_size(self, axis: int) -> Array:
        """It is measured when first used, so that reading `shape` adds nothing to a graph."""
        size, backend, raw = object.__new__(type(self)), self.xp.backend, self.raw
        size.xp, size.is_weak, size.element_type, size.known_dims = self.xp, True, INT64, ()
        size._compute = lambda: backend.measure(raw, axis)
        return size

    def _number(self, need: str) -> Any:
        data = self.xp.backend.data_of(self.raw)
        if data is None:
            what = "a size that is" if self.is_weak else f"the data of {self}, which is"
            raise ValidationError(
                f"{need} needs {what} unknown while tracing. "
                "Compute with it through operators and xp, and choose with xp.where"
            )
        if data.ndim:
            raise ValidationError(f"{need} needs an array with no axes, not {self}")
        return data.item()


def unwrapped(value: Any) -> Any:
    """The value inside an Array. Anything else stays as it is."""
    return value.raw if isinstance(value, Array) else value


def product(sizes: tuple[Size, ...]) -> Size:
    """Like `math.prod`, but the known sizes cost one multiplication at most."""
    total: Size = 1
    for size in sorted(sizes, key=lambda size: isinstance(size, Array)):
        if isinstance(total, int) and total == 0:
            break
        total = size if isinstance(total, int) and total == 1 else total * size
    return total
