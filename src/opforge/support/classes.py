"""Another library's classes and namespaces, dealt with at arm's length."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any


def derives_from(cls: type, *paths: str) -> bool:
    """Whether `cls` derives from one of these, such as `"torch.Tensor"`.

    A class cannot exist before its module has been imported, so that is never done here.
    """
    places = (path.rpartition(".") for path in paths)
    bases = (getattr(sys.modules.get(module), name, ()) for module, _, name in places)
    return issubclass(cls, tuple(bases))


def amended(namespace: ModuleType, **functions: Any) -> ModuleType:
    """A copy of another library's namespace, with some of its functions replaced."""
    copy = ModuleType(namespace.__name__)
    vars(copy).update(vars(namespace), **functions)
    return copy
