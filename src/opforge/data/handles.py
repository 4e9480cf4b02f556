"""Handle: any Python object, as a scalar that ops can take and give."""

from __future__ import annotations

from typing import Generic, NoReturn, TypeVar

from opforge.errors import ValidationError

T = TypeVar("T")


class Handle(Generic[T]):
    """A scalar of type `resource` or `variant`, whose `value` is any Python object.

    It is never copied, and is on no device.

    >>> Handle({"a": 1}).value
    {'a': 1}
    """

    __slots__ = ("__weakref__", "value")
    shape = ()

    def __init__(self, value: T) -> None:
        self.value = value

    def __array__(self, *args: object, **keywords: object) -> NoReturn:
        raise ValidationError(f"{self!r} holds a Python object, and is not an array")

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a Handle is no array, and has no {name!r}. Its object is its .value")

    def __repr__(self) -> str:
        return f"Handle(<{type(self.value).__name__}>)"
