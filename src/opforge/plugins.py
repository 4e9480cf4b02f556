"""Loads what installed packages offer under opforge's entry points, the standard ops included."""

from __future__ import annotations

import functools
import importlib
import warnings
from typing import Any, Literal, TypeAlias

from opforge.support.location import Origin, user_frame
from opforge.support.scope import outside_graphs

Group: TypeAlias = Literal["plugins", "cuda", "onnx", "rewrites"]

STANDARD = "standard"

_broken: set[str] = set()


def load_plugins(group: Group = "plugins", *, with_standard: bool = True) -> dict[str, object]:
    """Import the entry points of `opforge.<group>`, and return by name what each refers to.

    The result is not cached and no lock is held. Python's import system already makes other
    threads wait for a module, and lets a plugin that looks up an op see itself half loaded.
    """
    loaded = {}
    for name, module_name, attribute in _listed(group):
        if module_name in _broken or (name == STANDARD and not with_standard):
            continue
        try:
            module = outside_graphs(importlib.import_module, module_name)
        except Exception as error:  # one bad package must not take the other ops with it
            _broken.add(module_name)
            message = f"opforge plugin {name!r} failed to load: {error!r}"
            warnings.warn(message, stacklevel=user_frame()[1])
        else:
            loaded[name] = getattr(module, attribute, None) if attribute else module
    return loaded


def is_standard(origin: Origin) -> bool:
    """Whether an op, or a kernel, rule or converter, comes with opforge."""
    return is_standard_module(origin.module)


def is_standard_module(name: str) -> bool:
    return name.partition(".")[0] in _standard_packages()


@functools.cache
def _standard_packages() -> frozenset[str]:
    entries = _listed("plugins") + _listed("rewrites")
    modules = [__name__, *(module for name, module, _ in entries if name == STANDARD)]
    return frozenset(module.partition(".")[0] for module in modules)


@functools.cache
def _listed(group: Group) -> list[tuple[str, str, str | None]]:
    """The name, module and attribute of each entry point in a group, the standard one first."""
    entries = _installed().select(group=f"opforge.{group}")
    rows = [(entry.name, entry.module, entry.attr) for entry in entries]
    return sorted(rows, key=lambda row: (row[0] != STANDARD, row[0]))


@functools.cache
def _installed() -> Any:
    """Read once for all groups, since that opens files of every installed package."""
    from importlib.metadata import entry_points

    return entry_points()
