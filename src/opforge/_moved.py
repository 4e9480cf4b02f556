"""Where the modules of release 0.1 are now. Its pickles name them, and must go on loading."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "opforge.runtime": "opforge.core",
    "opforge.arrays": "opforge.data.arrays",
    "opforge.caching": "opforge.support.caching",
    "opforge.codegen": "opforge.support.codegen",
    "opforge.cuda": "opforge.data.cuda",
    "opforge.devices": "opforge.data.libraries",
    "opforge.dtypes": "opforge.data.dtypes",
    "opforge.extras": "opforge.errors",
    "opforge.literals": "opforge.data.literals",
    "opforge.location": "opforge.support.location",
    "opforge.messages": "opforge.support.messages",
    "opforge.operators": "opforge.data.operators",
    "opforge.ownership": "opforge.errors",
    "opforge.registry": "opforge.core.registry",
    "opforge.runtime.arguments": "opforge.core.results",
    "opforge.runtime.builder": "opforge.core.declaring",
    "opforge.runtime.building": "opforge.graph.building",
    "opforge.runtime.builtins": "opforge.graph.builtins",
    "opforge.runtime.call": "opforge.core.call",
    "opforge.runtime.decomposition": "opforge.core.decomposition",
    "opforge.runtime.draft": "opforge.core.draft",
    "opforge.runtime.drawing": "opforge.graph.drawing",
    "opforge.runtime.eager": "opforge.core.eager",
    "opforge.runtime.explaining": "opforge.session.explaining",
    "opforge.runtime.frontends": "opforge.core.handlers",
    "opforge.runtime.gradient_rules": "opforge.core.gradient_rules",
    "opforge.runtime.graph": "opforge.graph.graph",
    "opforge.runtime.instances": "opforge.session.instances",
    "opforge.runtime.layers": "opforge.layers",
    "opforge.runtime.moves": "opforge.session.moves",
    "opforge.runtime.node": "opforge.graph.node",
    "opforge.runtime.op": "opforge.core.op",
    "opforge.runtime.optimising": "opforge.optimiser.request",
    "opforge.runtime.pickling": "opforge.core.pickling",
    "opforge.runtime.placing": "opforge.graph.placing",
    "opforge.runtime.plan": "opforge.session.plan",
    "opforge.runtime.program": "opforge.session.program",
    "opforge.runtime.session": "opforge.session.session",
    "opforge.runtime.signature": "opforge.binding.signature",
    "opforge.runtime.steps": "opforge.session.plan",
    "opforge.runtime.validation": "opforge.graph.validation",
    "opforge.runtime.wrapper": "opforge.core.calling",
    "opforge.scope": "opforge.support.scope",
    "opforge.shapes": "opforge.data.shapes",
    "opforge.tensor": "opforge.data.tensor",
    "opforge.trees": "opforge.support.trees",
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
