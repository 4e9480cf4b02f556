"""Loads the op libraries that installed packages offer under the entry point `opforge.plugins`."""

from __future__ import annotations

import functools
import importlib
import warnings
from typing import TYPE_CHECKING, Any

from opforge.support.scope import outside_graphs

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

STANDARD = "standard"

_broken: set[str] = set()


@functools.cache
def _installed() -> Any:
    """Read once for all groups, since that opens files of every installed package."""
    from importlib.metadata import entry_points

    return entry_points()


@functools.cache
def listed(group: str) -> tuple[tuple[str, str, str | None], ...]:
    """The name, module and attribute of each entry point in a group, the standard one first."""

    def standard_first(entry: EntryPoint) -> tuple[bool, str]:
        return entry.name != STANDARD, entry.name

    entries = sorted(_installed().select(group=group), key=standard_first)
    return tuple((entry.name, entry.module, entry.attr) for entry in entries)


def load_plugins() -> dict[str, object]:
    """Import every plugin, and return by name what each entry point refers to.

    The result is not cached and no lock is held. Python's import system already makes other
    threads wait for a module, and lets a plugin that looks up an op see itself half loaded.
    """
    loaded = {}
    for name, module_name, attribute in listed("opforge.plugins"):
        if module_name in _broken:
            continue
        try:
            module = outside_graphs(importlib.import_module, module_name)
        except Exception as error:  # one bad package must not take the other ops with it
            _broken.add(module_name)
            warnings.warn(f"opforge plugin {name!r} failed to load: {error!r}", stacklevel=2)
        else:
            loaded[name] = getattr(module, attribute, None) if attribute else module
    return loaded
