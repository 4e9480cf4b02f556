"""Declare a tensor op once, and get validation, dispatch, graphs, gradients, tests and docs."""

import importlib
import sys
from typing import TYPE_CHECKING

from opforge import _moved
from opforge import bridges as bridges
from opforge.bridges.deploying import deployable
from opforge.bridges.torch import private as _torch
from opforge.core.calling import Variant as _Variant
from opforge.core.gradient_rules import GradientContext
from opforge.core.handlers import constant_value, dtype_of, shape_of
from opforge.core.op import Op, register_op
from opforge.core.registry import Registry, get_op, ops
from opforge.data.dtypes import DType, as_dtype
from opforge.data.handles import Handle
from opforge.data.libraries import register_device
from opforge.data.operators import register_operator
from opforge.data.shapes import Shape
from opforge.data.tensor import Tensor
from opforge.defs.op_def import OpDef
from opforge.dispatch.class_kernels import KernelContext, OpKernel
from opforge.errors import (
    DispatchError,
    FormatError,
    KernelError,
    OpForgeError,
    RegistrationError,
    SpecError,
    ValidationError,
)
from opforge.graph.building import constant, control_dependencies, name_scope, placeholder
from opforge.graph.graph import Graph
from opforge.graph.node import Node, Value
from opforge.graph.placing import device
from opforge.layers import Layer, Operator, create_layer
from opforge.support.importing import when_imported as _when_imported

# First, or `opforge.runtime.op` would be found in `core`, and run a second time.
sys.meta_path.insert(0, _moved.OldNames())

# A compiled function may be the first to call an op, before any bridge is loaded.
_torch.trace_instances_as(Op, bridges.stand_in_for)
_torch.trace_instances_as(
    _Variant, lambda f: None if f.handler else bridges.stand_in_for(f.op, f.label)
)

_when_imported(_torch.COMPILER, lambda _: importlib.import_module("opforge.bridges.torch.hiding"))
_when_imported("keras", lambda _: importlib.import_module("opforge.bridges.keras"))

# The upper layers are imported at first use, which keeps `import opforge` quick.
_DEFERRED = {
    **dict.fromkeys(("grad", "gradients", "jvp", "value_and_grad"), "autodiff"),
    **dict.fromkeys(("load_graph", "load_op_list", "save_graph"), "formats"),
    **dict.fromkeys(("Function", "cond", "trace", "while_loop"), "functions"),
    "Session": "session.session",
    "breaking_changes": "publishing.compatibility",
    "check_op": "testing",
    "cpp": "native.cpp",
}

if TYPE_CHECKING:
    from opforge.autodiff import grad, gradients, jvp, value_and_grad
    from opforge.formats import load_graph, load_op_list, save_graph
    from opforge.functions import Function, cond, trace, while_loop
    from opforge.native.cpp import cpp
    from opforge.publishing.compatibility import breaking_changes
    from opforge.session.session import Session
    from opforge.testing import check_op

    __version__: str
else:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("opforge")
        if name not in _DEFERRED:
            raise AttributeError(f"module 'opforge' has no attribute {name!r}")
        home = importlib.import_module(f"opforge.{_DEFERRED[name]}")
        return globals().setdefault(name, getattr(home, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *_DEFERRED, "__version__"})


__all__ = [
    "DType",
    "DispatchError",
    "FormatError",
    "Function",
    "GradientContext",
    "Graph",
    "Handle",
    "KernelContext",
    "KernelError",
    "Layer",
    "Node",
    "Op",
    "OpDef",
    "OpForgeError",
    "OpKernel",
    "Operator",
    "RegistrationError",
    "Registry",
    "Session",
    "Shape",
    "SpecError",
    "Tensor",
    "ValidationError",
    "Value",
    "as_dtype",
    "breaking_changes",
    "check_op",
    "cond",
    "constant",
    "constant_value",
    "control_dependencies",
    "cpp",
    "create_layer",
    "deployable",
    "device",
    "dtype_of",
    "get_op",
    "grad",
    "gradients",
    "jvp",
    "load_graph",
    "load_op_list",
    "name_scope",
    "ops",
    "placeholder",
    "register_device",
    "register_op",
    "register_operator",
    "save_graph",
    "shape_of",
    "trace",
    "value_and_grad",
    "while_loop",
]
