"""Packages that come with an extra, and are imported only when they are used."""

from __future__ import annotations

import importlib
from typing import Any

from opforge.errors import OpForgeError


class MissingExtraError(OpForgeError, ImportError):
    """A feature needs a package that is not installed."""


def require(module: str, extra: str) -> Any:
    """Import a module, or say how to install the extra that has it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"this needs {module.partition('.')[0]}, which cannot be imported ({error}). "
            f'Install the extra opforge[{extra}]: in a clone of opforge, pip install ".[{extra}]"'
        ) from error
