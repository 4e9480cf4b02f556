"""A registered kernel."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping
from types import FunctionType
from typing import Any

from attrs import frozen

from opforge.binding import functions
from opforge.binding.binder import Binding
from opforge.data.libraries import Library, device_name
from opforge.data.shapes import is_integer
from opforge.defs.op_def import OpDef
from opforge.dispatch import class_kernels
from opforge.dispatch.class_kernels import OpKernel
from opforge.dispatch.constraints import Constraints
from opforge.errors import RegistrationError
from opforge.support.location import Origin
from opforge.support.messages import brief


@frozen(eq=False)
class KernelOptions:
    """When a kernel is to be used."""

    device: str
    label: str
    priority: int
    constraints: Constraints
    host_outputs: bool = False
    """Whether it returns ndarrays, whatever its device."""

    @staticmethod
    def read(
        op_def: OpDef,
        device: str,
        label: str | None,
        priority: int,
        where: Mapping[str, Any],
        host_outputs: bool = False,
    ) -> KernelOptions:
        if not isinstance(label, str | None):
            raise RegistrationError(f"a kernel's label is a string, not {brief(label)}")
        if not is_integer(priority):
            raise RegistrationError(f"a kernel's priority is an int, not {brief(priority)}")
        constraints = Constraints.read(op_def, where)
        device = device_name(device)
        return KernelOptions(device, label or "", int(priority), constraints, bool(host_outputs))

    def key(self, op_def: OpDef) -> Hashable:
        """It is equal for kernels that fit the same calls equally well."""
        narrowing = frozenset(self.constraints.narrowing(op_def).items())
        return self.device, self.label, self.priority, narrowing

    def describe(self, op_def: OpDef) -> str:
        label = [f"label {self.label!r}"] if self.label else []
        priority = [f"priority {self.priority}"] if self.priority else []
        return ", ".join([self.constraints.describe(op_def), *label, *priority])


@frozen(eq=False)
class Kernel:
    implementation: Any
    """A function, or a subclass of OpKernel."""
    keywords: tuple[str, ...]
    options: KernelOptions
    origin: Origin

    @staticmethod
    def of(op_def: OpDef, implementation: Any, options: KernelOptions, origin: Origin) -> Kernel:
        keywords: tuple[str, ...] = ()
        if not isinstance(implementation, type):
            inputs = [arg.name for arg in op_def.inputs]
            attrs = functions.attr_keywords(op_def)
            keywords = functions.keywords_taken(implementation, inputs, attrs)
        elif not issubclass(implementation, OpKernel) or inspect.isabstract(implementation):
            raise RegistrationError(
                f"the class {implementation.__name__} must derive from of.OpKernel "
                "and define compute(self, ctx)"
            )
        return Kernel(implementation, keywords, options, origin)

    @property
    def name(self) -> str:
        return functions.name_of(self.implementation)

    @property
    def is_class(self) -> bool:
        return isinstance(self.implementation, type)

    @property
    def code(self) -> object:
        """The same for all the functions that one `def` makes."""
        return getattr(self.implementation, "__code__", self.implementation)

    def instantiate(self, binding: Binding, device: Library) -> Callable[..., Any]:
        """A function of the inputs alone."""
        if self.is_class:
            return class_kernels.construct(self.implementation, binding, device)
        keywords = functions.as_keywords(binding.attrs, self.keywords)
        return _with_keywords(self.implementation, keywords)

    def without_memory(self) -> Kernel:
        """A class kernel that makes a new instance for each call."""
        return _Forgetful(self.implementation, self.keywords, self.options, self.origin)

    def __str__(self) -> str:
        return f"kernel {self.name} at {self.origin}"


class _Forgetful(Kernel):
    def instantiate(self, binding: Binding, device: Library) -> Callable[..., Any]:
        return lambda *inputs: Kernel.instantiate(self, binding, device)(*inputs)


def _with_keywords(function: Callable[..., Any], keywords: dict[str, Any]) -> Callable[..., Any]:
    if not keywords:
        return function
    if type(function) is FunctionType and keywords.keys() <= _keyword_only(function):
        # A copy with other defaults is called at a third of the cost of a partial.
        f = function
        copy = FunctionType(f.__code__, f.__globals__, f.__name__, f.__defaults__, f.__closure__)
        copy.__kwdefaults__ = {**(f.__kwdefaults__ or {}), **keywords}
        return copy
    return functools.partial(function, **keywords)


def _keyword_only(function: FunctionType) -> set[str]:
    code = function.__code__
    return set(code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount])
