"""The options of `.kernel`: when a kernel is to be used, and in what form it takes its arrays."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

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
NUMBA = "numba"
COMPILED = {"cpp": "C++", NUMBA: "numba"}
LIBRARIES = (*COMPILED, ARRAY_API, NUMPY, *frameworks.TITLES)
"""In the order that settles a tie between kernels in different ones."""
OPS = "ops"
"""The library of a decomposition that stands in for a kernel."""

_IMMUTABLE = ("jax", "tensorflow")
_HINTS = {
    "pytorch": ". Did you mean 'torch'?",
    "triton": ". A function that launches Triton takes library='torch'",
    "cupy": ". A kernel with device='cuda' gets CuPy's arrays",
}


class _Unstated(str):
    __slots__ = ()


USUAL_DEVICE = _Unstated(CPU.name)
"""The default of `device`: the CPU for a NumPy kernel, and every device for any other."""


class Form(NamedTuple):
    """The options that say what a kernel's function takes."""

    library: str = NUMPY
    fills_outputs: bool = False
    contiguous: bool = False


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
    def read(
        op_def: OpDef,
        device: str = USUAL_DEVICE,
        label: str | None = None,
        priority: int = 0,
        where: Mapping[str, Any] | None = None,
        host_outputs: bool = False,
        keywords: Mapping[str, Any] = {},
    ) -> KernelOptions:
        """Of the other `keywords` of `.kernel`, those that are not its Form are constraints."""
        if not isinstance(label, str | None):
            raise RegistrationError(f"a kernel's label is a string, not {brief(label)}")
        if not is_integer(priority):
            raise RegistrationError(f"a kernel's priority is an int, not {brief(priority)}")
        if not isinstance(where, Mapping | None):
            raise RegistrationError(f"where is a dict of attrs, not {brief(where)}")
        form, where = form_of(op_def, keywords), dict(where or {})
        attrs = {parameter_name(attr.name): attr.name for attr in op_def.attrs}
        for keyword, value in keywords.items():
            if keyword in attrs or keyword not in Form._fields:
                where[attrs.get(keyword, keyword)] = value
        serves_all = isinstance(device, _Unstated) and form.library not in (NUMPY, *COMPILED)
        place = None if serves_all else device_name(device)
        constraints = Constraints.read(op_def, where)
        return KernelOptions(
            place, label or "", int(priority), constraints, bool(host_outputs), *form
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


def form_of(op_def: OpDef, keywords: Mapping[str, Any]) -> Form:
    """Each of its options yields to an attr of that name, for which the keyword is a constraint."""
    names = [name for name in Form._fields if name not in op_def.attrs_by_name]
    library, fills_outputs, contiguous = Form(**{x: keywords[x] for x in names if x in keywords})
    if not (isinstance(library, str) and library in LIBRARIES):
        hint = _HINTS.get(str(library).lower()) or suggest(str(library), LIBRARIES)
        hint = hint or f". There are: {listing(LIBRARIES)}"
        raise RegistrationError(f"unknown library {brief(library)}{hint}")
    if fills_outputs and library in (*_IMMUTABLE, ARRAY_API):
        raise RegistrationError(
            f"a kernel with library={library!r} cannot have fills_outputs, "
            "since it may get arrays that cannot be written to. Return the outputs"
        )
    if library in _IMMUTABLE and op_def.has_refs:
        title = frameworks.TITLES[library]
        raise RegistrationError(f"a kernel in {title} cannot write to a Ref input")
    if library == ARRAY_API and "xp" in op_def.attrs_by_name:
        raise RegistrationError("an array API kernel takes its namespace as xp, which is an attr")
    return Form(library, bool(fills_outputs), bool(contiguous))
