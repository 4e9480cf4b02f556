"""The options of `.kernel`: when a kernel is to be used, and in what form it takes its arrays."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from attrs import frozen

from opforge.data import frameworks
from opforge.data.libraries import CPU, NUMPY, device_name
from opforge.data.shapes import is_integer
from opforge.defs.naming import parameter_name
from opforge.defs.op_def import OpDef
from opforge.dispatch.constraints import Constraints
from opforge.errors import RegistrationError
from opforge.support.messages import brief, listing, suggest
from opforge.support.records import Record

ARRAY_API = "array_api"
LIBRARIES = (ARRAY_API, NUMPY, *frameworks.TITLES)
"""In the order that settles a tie between kernels in different ones."""
OPS = "ops"
"""The library of a decomposition that stands in for a kernel."""

_OPTIONS = ("device", "label", "priority", "host_outputs")
_YIELDING = ("library", "fills_outputs", "contiguous")
"""These options came later. For an op with an attr of that name, they are a constraint."""
_IMMUTABLE = ("jax", "tensorflow")


@frozen(eq=False, getstate_setstate=False)
class KernelOptions(Record):
    device: str | None
    """None for every device."""
    label: str
    priority: int
    constraints: Constraints
    host_outputs: bool = False
    """Whether it returns ndarrays, whatever its device."""
    library: str = NUMPY
    fills_outputs: bool = False
    contiguous: bool = False

    @staticmethod
    def from_keywords(op_def: OpDef, keywords: Mapping[str, Any]) -> KernelOptions:
        """Each keyword of `.kernel` that is no option is a constraint."""
        attrs = {parameter_name(attr.name): attr.name for attr in op_def.attrs}
        rest = {key: value for key, value in keywords.items() if key != "replace"}
        if not isinstance(where := rest.pop("where", None), Mapping | None):
            raise RegistrationError(f"where is a dict of attrs, not {brief(where)}")
        names = [*_OPTIONS, *(name for name in _YIELDING if name not in attrs)]
        options = {name: rest.pop(name) for name in names if name in rest}
        where = {**(where or {}), **{attrs.get(key, key): rest[key] for key in rest}}
        return KernelOptions.read(op_def, where=where, **options)

    @staticmethod
    def read(
        op_def: OpDef,
        device: str | None = None,
        label: str | None = None,
        priority: int = 0,
        where: Mapping[str, Any] = {},
        host_outputs: bool = False,
        library: str = NUMPY,
        fills_outputs: bool = False,
        contiguous: bool = False,
    ) -> KernelOptions:
        if not isinstance(label, str | None):
            raise RegistrationError(f"a kernel's label is a string, not {brief(label)}")
        if not is_integer(priority):
            raise RegistrationError(f"a kernel's priority is an int, not {brief(priority)}")
        _check_library(op_def, library, bool(fills_outputs))
        if device is None and library == NUMPY:
            device = CPU.name
        return KernelOptions(
            None if device is None else device_name(device),
            label or "",
            int(priority),
            Constraints.read(op_def, where),
            bool(host_outputs),
            library,
            bool(fills_outputs),
            bool(contiguous),
        )

    @property
    def place(self) -> str:
        """The device, as tables show it."""
        return self.device or "any"

    def key(self, op_def: OpDef) -> Hashable:
        """It is equal for kernels that fit the same calls equally well."""
        narrowing = frozenset(self.constraints.narrowing(op_def).items())
        return self.library, self.device, self.label, self.priority, narrowing

    def describe(self, op_def: OpDef) -> str:
        library = [] if self.library in (NUMPY, OPS) else [f"library {self.library}"]
        label = [f"label {self.label!r}"] if self.label else []
        priority = [f"priority {self.priority}"] if self.priority else []
        return ", ".join([self.constraints.describe(op_def), *library, *label, *priority])


def _check_library(op_def: OpDef, library: object, fills_outputs: bool) -> None:
    if not (isinstance(library, str) and library in LIBRARIES):
        meant = {"pytorch": "torch", "triton": "torch", "tf": "tensorflow", "np": NUMPY}
        hint = suggest(meant.get(str(library).lower(), str(library).lower()), LIBRARIES)
        if str(library).lower() == "cupy":
            hint = ". A kernel with device='cuda' gets CuPy's arrays"
        hint = hint or f". There are: {listing(LIBRARIES)}"
        raise RegistrationError(f"unknown library {brief(library)}{hint}")
    if fills_outputs and library in (*_IMMUTABLE, ARRAY_API):
        raise RegistrationError(
            f"a kernel with library={library!r} cannot have fills_outputs, "
            "since it may get arrays that cannot be written to. Return the outputs"
        )
    if library in _IMMUTABLE and any(arg.is_ref for arg in op_def.inputs):
        title = frameworks.TITLES[library]
        raise RegistrationError(f"a kernel in {title} cannot write to a Ref input")
    if library == ARRAY_API and "xp" in op_def.attrs_by_name:
        raise RegistrationError("an array API kernel takes its namespace as xp, which is an attr")
