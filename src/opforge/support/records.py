"""A base for attrs classes whose pickles must outlast new fields."""

from __future__ import annotations

from typing import Any

from attrs import asdict


class Record:
    """Unpickling runs `__init__`, so a field that an older release lacked gets its default.

    A subclass says `getstate_setstate=False`, or attrs would override these methods.
    """

    __slots__ = ()

    def __getstate__(self) -> dict[str, Any]:
        return asdict(self, recurse=False)  # type: ignore[arg-type]

    def __setstate__(self, state: dict[str, Any]) -> None:
        type(self).__init__(self, **state)
