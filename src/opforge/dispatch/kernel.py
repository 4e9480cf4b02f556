"""A registered kernel."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from attrs import evolve, frozen

from opforge.binding import functions
from opforge.binding.binder import Binding
from opforge.data import frameworks
from opforge.data.libraries import CPU, NUMPY, Library
from opforge.defs.naming import parameter_name
from opforge.defs.op_def import OpDef
from opforge.dispatch import adapters, class_kernels
from opforge.dispatch.class_kernels import OpKernel
from opforge.dispatch.dialects import PLAIN, Dialect, Interpreter
from opforge.dispatch.options import ARRAY_API, COMPILED, NUMBA, OPS
from opforge.dispatch.options import KernelOptions as KernelOptions  # pickles name it here
from opforge.errors import CompileError, RegistrationError
from opforge.native.calling import on_arrays
from opforge.native.code import Code, Compiled
from opforge.native.signature import Origins, Signature
from opforge.support.location import Origin


class Derived(NamedTuple):
    """Code that is to be compiled as a gradient kernel or a jvp kernel."""

    code: Any
    origins: Origins


@frozen(eq=False)
class Kernel:
    implementation: Any
    """A function, a subclass of OpKernel, or something Compiled."""
    keywords: tuple[str, ...]
    options: KernelOptions
    origin: Origin

    @staticmethod
    def of(op_def: OpDef, implementation: Any, options: KernelOptions, origin: Origin) -> Kernel:
        keywords: tuple[str, ...] = ()
        code, origins = (
            implementation if type(implementation) is Derived else (implementation, None)
        )
        if is_compiled(code, options.library):
            return Kernel.compiled(Signature.of(op_def, origins), code, options, origin)
        if isinstance(implementation, Interpreter):
            keywords = tuple(functions.attr_keywords(op_def))
        elif options.library in frameworks.TITLES and _is_foreign(implementation):
            keywords = _settings(op_def, options)
        elif not isinstance(implementation, type):
            args = op_def.inputs + op_def.results if options.fills_outputs else op_def.inputs
            offered = functions.attr_keywords(op_def) + ["xp"] * (options.library == ARRAY_API)
            keywords = functions.keywords_taken(implementation, [x.name for x in args], offered)
        elif not issubclass(implementation, OpKernel) or inspect.isabstract(implementation):
            raise RegistrationError(
                f"the class {implementation.__name__} must derive from of.OpKernel "
                "and define compute(self, ctx)"
            )
        elif options.fills_outputs or options.library == ARRAY_API:
            option = "fills_outputs" if options.fills_outputs else "library='array_api'"
            raise RegistrationError(f"a kernel with {option} is a function, and not a class")
        return Kernel(implementation, keywords, options, origin)

    @staticmethod
    def compiled(signature: Signature, code: Any, options: KernelOptions, origin: Origin) -> Kernel:
        if options.library == NUMBA and not isinstance(code, Code):
            from opforge.native.numba.loop import loop

            code = loop(code, signature)
        if not isinstance(code, Code):
            raise RegistrationError("a kernel in C++ comes from of.cpp(path, function)")
        if options.library not in (NUMPY, code.library):
            raise RegistrationError(f"{code!r} cannot have library={options.library!r}")
        if options.device != CPU.name:
            raise RegistrationError(f"a compiled kernel runs on the CPU, not on {options.device}")
        # It always fills its outputs and gets dense inputs. Only a Ref needs an adapter for that.
        has_refs = signature.op_def.has_refs
        options = evolve(options, library=code.library, fills_outputs=False, contiguous=has_refs)
        keywords = tuple(parameter_name(attr.name) for attr in signature.attrs)
        compiled = Compiled(code, signature, options.constraints.choices)
        return Kernel(compiled, keywords, options, origin)

    @property
    def is_compiled(self) -> bool:
        return self.options.library in COMPILED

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

    def library_on(self, home: Library) -> Library:
        """Whose arrays it gets, for data that is in `home`."""
        name = self.options.library
        is_foreign = name in frameworks.TITLES and name != home.framework
        return frameworks.get_framework(name, home.name) if is_foreign else home

    def instantiate(self, binding: Binding, library: Library) -> Callable[..., Any]:
        """A function of the inputs alone, which returns the outputs."""
        options = self.options
        if self.is_class:
            function = class_kernels.construct(self.implementation, binding, library)
        elif self.is_compiled:
            keywords = PLAIN.keywords(binding.attrs, self.keywords)
            function = _with_keywords(on_arrays(self.implementation, binding), keywords)
        else:
            function = self.in_dialect(binding, self.dialect(library))
        if options.fills_outputs and not isinstance(self.implementation, Interpreter):
            function = adapters.filling_outputs(function, binding, library)
        if options.contiguous:
            function = adapters.on_contiguous(function, binding, library)
        if library.framework != NUMPY and (options.host_outputs or options.library == OPS):
            function = adapters.adopting_ndarrays(function, library)
        return function

    def dialect(self, library: Library) -> Dialect:
        if self.options.library == OPS and library.framework != NUMPY:
            return Dialect(xp=library.xp)  # whose arrays have no None for a size
        if self.options.library in (NUMPY, OPS):
            return PLAIN
        return Dialect(library.native, library.xp if self.options.library == ARRAY_API else None)

    def in_dialect(self, binding: Binding, dialect: Dialect) -> Callable[..., Any]:
        function = self.implementation
        if isinstance(function, Interpreter):
            function, dialect = function.speaking(dialect), PLAIN
        elif self.keywords and not functions.has_signature(function):
            function = adapters.by_position(function, self.keywords)
        function = _with_keywords(function, dialect.keywords(binding.attrs, self.keywords))
        return dialect.on_plain_values(function, binding)

    def not_compiling(self, error: CompileError) -> CompileError:
        """The toolchain's error, with the kernel that it is about."""
        return CompileError(f"{self} does not compile. {error}")

    def without_memory(self) -> Kernel:
        """A class kernel that makes a new instance for each call."""
        return _Forgetful(self.implementation, self.keywords, self.options, self.origin)

    def __str__(self) -> str:
        return f"kernel {self.name} at {self.origin}"


class _Forgetful(Kernel):
    def instantiate(self, binding: Binding, library: Library) -> Callable[..., Any]:
        return lambda *inputs: Kernel.instantiate(self, binding, library)(*inputs)


def is_compiled(implementation: Any, library: str) -> bool:
    return isinstance(implementation, Code) or library in COMPILED


def _is_foreign(implementation: Any) -> bool:
    """An extension's function, or an op of a framework, which was not written for opforge."""
    return not isinstance(implementation, type) and functions.names_nothing(implementation)


def _settings(op_def: OpDef, options: KernelOptions) -> tuple[str, ...]:
    """The attrs that neither the inputs nor the kernel's own constraints decide."""
    fixed = {name for name, choices in options.constraints.choices.items() if len(choices) == 1}
    names = [x.name for x in op_def.attrs if x.name not in fixed | set(op_def.inferred_attrs)]
    return tuple(map(parameter_name, names))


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
