"""Tells the standard library's ops and kernels from anyone else's, and loads rewrites."""

from __future__ import annotations

import functools
import importlib

from opforge.plugins import STANDARD, listed
from opforge.support.location import Origin


def is_standard(origin: Origin) -> bool:
    return origin.module.partition(".")[0] in _standard_packages()


def load_rewrites(*, with_standard: bool) -> None:
    """Import the modules under the entry point `opforge.rewrites`."""
    for name, module, _ in listed("opforge.rewrites"):
        if with_standard or name != STANDARD:
            importlib.import_module(module)


@functools.cache
def _standard_packages() -> set[str]:
    entries = listed("opforge.plugins") + listed("opforge.rewrites")
    return {module.partition(".")[0] for name, module, _ in entries if name == STANDARD}
