"""Recognises another library's classes without importing it."""

from __future__ import annotations

import sys


def derives_from(cls: type, *paths: str) -> bool:
    """Whether `cls` derives from one of these, such as `"torch.Tensor"`.

    A class cannot exist before its module has been imported, so that is never done here.
    """
    places = (path.rpartition(".") for path in paths)
    bases = (getattr(sys.modules.get(module), name, ()) for module, _, name in places)
    return issubclass(cls, tuple(bases))
