"""Where the modules of release 0.1 are now. Its pickles name them, and must go on loading."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _moves(old: str, new: str, names: str) -> dict[str, str]:
    return {f"{old}.{name}": f"{new}.{name}" for name in names.split()}


MOVED = {
    **_moves("opforge", "opforge.support", "caching codegen location messages scope trees"),
    **_moves("opforge", "opforge.data", "arrays cuda dtypes literals operators shapes tensor"),
    **_moves("opforge", "opforge.core", "registry"),
    **_moves("opforge.runtime", "opforge", "layers"),
    **_moves("opforge.runtime", "opforge.core", "decomposition op pickling"),
    **_moves("opforge.runtime", "opforge.graph", "building builtins drawing graph node placing"),
    **_moves("opforge.runtime", "opforge.session", "session"),
    "opforge.bridges.frameworks": "opforge.bridges.stored",
    "opforge.devices": "opforge.data.libraries",
    "opforge.extras": "opforge.errors",
    "opforge.runtime": "opforge.core",
    "opforge.runtime.arguments": "opforge.bridges.stored",
    "opforge.runtime.builder": "opforge.core.declaring",
    "opforge.runtime.gradient_rules": "opforge.core.derivative_kernels",
    "opforge.runtime.frontends": "opforge.bridges.stored",
}


class OldNames:
    """An importer that gives a module under its old name."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name in MOVED else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])
