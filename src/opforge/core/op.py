"""The handle of an op: declare it, give it kernels and a gradient, and call it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar, cast, overload
from weakref import WeakValueDictionary

from attrs import evolve

from opforge.binding.binder import Binding
from opforge.binding.signature import docstring_of, signature_of
from opforge.core import explaining, pickling
from opforge.core.calling import Variant
from opforge.core.declaring import Builder, lock
from opforge.core.decomposition import Decomposition
from opforge.core.derivative import Derivative
from opforge.core.derivative_kernels import GradientKernel, origins_of, rule_for
from opforge.core.derived_ops import DerivedShapes, Mode, derived_def
from opforge.core.gradient_rules import GradientRule
from opforge.core.registry import DEFAULT, Registry, note_change
from opforge.data.libraries import Library
from opforge.defs.op_def import OpDef
from opforge.dispatch.kernel import Derived, Kernel, is_compiled
from opforge.dispatch.launcher import Launcher
from opforge.dispatch.options import USUAL_DEVICE, KernelOptions, form_of
from opforge.dispatch.selection import Demand
from opforge.dispatch.table import KernelTable
from opforge.errors import RegistrationError, blaming, check_replaceable
from opforge.native.code import Code
from opforge.plugins import load_plugins
from opforge.support.caching import remember
from opforge.support.location import Origin, user_origin
from opforge.support.messages import brief

F = TypeVar("F", bound=Callable[..., Any] | Code)

_live: WeakValueDictionary[int, Op] = WeakValueDictionary()


class Sample(NamedTuple):
    """The arguments of one valid call."""

    args: tuple[Any, ...]
    keywords: Mapping[str, Any]


class _FromOpDef:
    """An attribute that instances work out from their OpDef, and that the class has too."""

    def __init__(self, describe: Callable[[OpDef], Any], on_class: Any = None) -> None:
        self._describe, self._on_class = describe, on_class

    def __get__(self, op: Op | None, owner: type) -> Any:
        return self._on_class if op is None else self._describe(op.op_def)


class Op(Builder):
    """An op's handle, from `register_op`. Call it with the inputs, then the attrs, to run it.

    The methods that declare it return the op, so they chain. Its first use ends the declaration.
    """

    __doc__ = _FromOpDef(docstring_of, __doc__)
    __signature__ = _FromOpDef(signature_of)
    autograph_info__ = None  # or tf.function would try to rewrite the code behind a handle

    def __init__(
        self, start: str | OpDef, origin: Origin, registry: Registry | None, replace: bool = False
    ) -> None:
        self._table: KernelTable | None = None
        self._functions: dict[str, Variant] = {}
        setattr(self, "__call__", self._first_call)  # noqa: B010 (mypy sees a method)
        self.derivative = Derivative(self)
        self.parent: Op | None = None
        """The op whose gradient kernels or jvp kernels this one runs."""
        self.samples: tuple[Sample, ...] = ()
        self.memo: dict[Hashable, Any] = {}
        """What other layers have made from the op. A cache of theirs would keep it alive."""
        super().__init__(start, origin, registry, replace)
        self.__name__ = self.name  # which tools expect of what they can call
        pickling.track(self)
        _live[id(self)] = self

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **keywords: Any) -> Any: ...

    else:
        # A method would cost a frame, and the packing of its arguments, on every call.
        __slots__ = ("__call__",)

    def using(self, label: str) -> Callable[..., Any]:
        """The op as a function that runs only the kernels with this label."""
        if label not in self._functions:
            if not isinstance(label, str):
                raise RegistrationError(f"a label is a string, not {brief(label)}").blame(self.name)
            with lock, blaming(self.name):
                self._table = self.kernel_table  # the function reads it directly
                self._functions[label] = Variant(self, label)
        return self._functions[label]

    @overload
    def kernel(self, function: F, /, **options: Any) -> F: ...
    @overload
    def kernel(self, /, **options: Any) -> Callable[[F], F]: ...
    def kernel(
        self,
        function: Any = None,
        /,
        *,
        device: str = USUAL_DEVICE,
        label: str | None = None,
        priority: int = 0,
        where: Mapping[str, Any] | None = None,
        host_outputs: bool = False,
        replace: bool = False,
        **constraints: Any,
    ) -> Any:
        """Register a function, an OpKernel class or `of.cpp(...)`. It is also a decorator.

        `where` gives the values that attrs must have, and `T=...` is short for `{"T": ...}`.
        With `host_outputs`, a kernel for another device than the CPU returns ndarrays.

        Three more keywords are options, unless the op has an attr of that name. `library` says
        whose arrays the kernel takes: "numpy", "array_api", "torch", "jax" or "tensorflow". With
        "numba" it is a loop, which is compiled for the CPU. With `fills_outputs` it gets the
        outputs after the inputs, to write into. With `contiguous` its inputs are dense and
        row-major. A compiled kernel has both. A kernel in a framework or the array API serves
        every device, unless it names one.
        """
        origin, op_def = user_origin(), self.op_def
        with blaming(self.name):
            options = KernelOptions.read(
                op_def, device, label, priority, where, host_outputs, constraints
            )

        def register(function: F) -> F:
            with lock, blaming(self.name):
                kernel = Kernel.of(op_def, function, options, origin)
                self._table = self.kernel_table.with_kernel(kernel, replace)
                note_change()
            return function

        return register if function is None else register(function)

    def explain(self, /, *args: Any, **keywords: Any) -> str:
        """Which kernel this call would run, and why each other would not. Nothing is run."""
        return self._explain("", args, keywords, None)

    _explain = explaining.explain

    @overload
    def gradient(self, function: F, /, *, replace: bool = False) -> F: ...
    @overload
    def gradient(self, /, *, replace: bool = False) -> Callable[[F], F]: ...
    def gradient(self, function: Any = None, /, *, replace: bool = False) -> Any:
        """Register `function(ctx, *output_gradients)`, which is made of ops.

        It returns a gradient for each input, or None where none is needed.
        """
        if function is None:
            return functools.partial(self.gradient, replace=replace)
        origin = user_origin()
        with lock, blaming(self.name):
            rule = rule_for(self, function, origin)
            if existing := self.derivative.origin:
                check_replaceable("a gradient", existing, origin, replace)
            self._revise(rule=rule)
        return function

    @overload
    def gradient_kernel(self, function: F, /, **options: Any) -> F: ...
    @overload
    def gradient_kernel(self, /, **options: Any) -> Callable[[F], F]: ...
    def gradient_kernel(self, function: Any = None, /, **options: Any) -> Any:
        """Like `gradient`, but on plain arrays. It takes the options of `kernel`."""
        if function is None:
            return functools.partial(self.gradient_kernel, **options)
        origin = user_origin()
        with lock, blaming(self.name):
            if self.gradient_rule:
                replace = options.get("replace", False)
                check_replaceable("a gradient", self.gradient_rule.origin, origin, replace)
            # Kernels that a rule replaced stay replaced.
            derived = self.derivative.kernel_op or self._derive(origin, Mode.REVERSE)
            self._add_derived_kernel(derived, Mode.REVERSE, function, options)
            self._revise(rule=None, gradient_op=derived)
        return function

    @overload
    def jvp_kernel(self, function: F, /, **options: Any) -> F: ...
    @overload
    def jvp_kernel(self, /, **options: Any) -> Callable[[F], F]: ...
    def jvp_kernel(self, function: Any = None, /, **options: Any) -> Any:
        """Register `function(ctx, *input_tangents)`, which gives the outputs' tangents.

        It works on plain arrays, and takes the options of `kernel`.
        """
        if function is None:
            return functools.partial(self.jvp_kernel, **options)
        with lock, blaming(self.name):
            derived = self.derivative.jvp_op or self._derive(user_origin(), Mode.FORWARD)
            self._add_derived_kernel(derived, Mode.FORWARD, function, options)
            self._revise(jvp_op=derived)
        return function

    @overload
    def decomposition(self, function: F, /, *, replace: bool = False) -> F: ...
    @overload
    def decomposition(self, /, *, replace: bool = False) -> Callable[[F], F]: ...
    def decomposition(self, function: Any = None, /, *, replace: bool = False) -> Any:
        """Register a function in the form of a kernel that computes the op from other ops.

        It is saved to ONNX as a function, and is the kernel and gradient where there is none.
        """
        if function is None:
            return functools.partial(self.decomposition, replace=replace)
        origin, op_def = user_origin(), self.op_def
        with lock, blaming(self.name):
            decomposed = Decomposition.of(op_def, function, origin)
            if self.decomposed:
                check_replaceable("a decomposition", self.decomposed.origin, origin, replace)
            self._revise(decomposition=decomposed)
        return function

    def sample(self, *args: Any, **keywords: Any) -> Self:
        """Give `check_op` the arguments of a valid call, if it could not make them up."""
        self.samples += (Sample(args, keywords),)
        return self

    @property
    def gradient_rule(self) -> GradientRule | None:
        return self.derivative.rule

    @property
    def gradient_op(self) -> Op | None:
        """The op that runs the gradient kernels. Give it a gradient for second derivatives."""
        return self.derivative.gradient_op

    @property
    def decomposed(self) -> Decomposition | None:
        """It serves as the kernel and the gradient wherever the op has none."""
        return self.derivative.decomposition

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """The kernels that have been registered so far."""
        return self.kernel_table.kernels

    @property
    def kernel_table(self) -> KernelTable:
        if self._table is None:
            with lock:
                self._table = self._table or KernelTable(self.op_def)
        return self._table

    def find(self, binding: Binding, demand: Demand) -> Kernel | None:
        """The kernel for a call, or else the decomposition as one, or else None."""
        if kernel := self.kernel_table.find(binding, demand):
            return kernel
        load_plugins()  # the handle may have been imported without its kernels
        stand_in = self.decomposed.kernel if self.decomposed and not demand.label else None
        return self.kernel_table.find(binding, demand) or stand_in

    def choose(self, binding: Binding, demand: Demand) -> Kernel:
        if (kernel := self.find(binding, demand)) is None:
            raise self.kernel_table.selection(binding, demand).failure()
        return kernel

    def select(self, binding: Binding, device: Library, label: str) -> Kernel:
        return self.choose(binding, Demand(device.framework, device.name, label))

    def launcher(self, binding: Binding, device: Library, label: str) -> Launcher:
        kernel = self.select(binding, device, label)
        return self.kernel_table.launcher(kernel, binding, device)

    def family_launcher(
        self, binding: Binding, device: Library, label: str, caller: Library
    ) -> Launcher:
        """One that serves all values of the op's numbers, where the kernels allow that.

        The data is in `device`, where the `caller` has put it.
        """
        table, numbers = self.kernel_table, self.binder.numbers
        if not (numbers and table.deciding_attrs.isdisjoint(numbers)):
            kernel = self.select(binding, caller, label)
            return self.kernel_table.launcher(kernel, binding, device)
        if launcher := table.launchers.get(key := (binding.family, device, label, caller)):
            return launcher
        launcher = Launcher(self.select(binding, caller, label), binding, device, numbers=numbers)
        return remember(table.launchers, key, launcher) if binding.is_shared else launcher

    def _first_call(self, /, *args: Any, **keywords: Any) -> Any:
        setattr(self, "__call__", cast(Variant, self.using("")).__call__)  # noqa: B010
        return self(*args, **keywords)

    def _revise(self, **rules: Any) -> None:
        """What was prepared may run the old decomposition, or leave a derivative to a framework."""
        self.derivative = evolve(self.derivative, **rules)
        self._table = self.kernel_table.renewed()
        note_change()

    def _derive(self, origin: Origin, mode: Mode) -> Op:
        derived = Op(derived_def(self.op_def, mode), origin, None)
        derived.parent = self
        return derived.shape_fn(DerivedShapes(self.op_def, mode))

    def _add_derived_kernel(self, derived: Op, mode: Mode, function: Any, options: Any) -> None:
        if options.get("label"):
            raise RegistrationError("a gradient kernel takes no label; it serves them all")
        form = form_of(self.op_def, options)
        if is_compiled(function, form.library):
            kernel: Any = Derived(function, origins_of(self.op_def, mode))
        else:
            rule = rule_for(self, function, user_origin(), mode, form)
            kernel = GradientKernel(self.op_def, rule, mode, form.fills_outputs)
        derived.kernel(kernel, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.reduce(self)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<op {self.name} from {self.origin}>"


def live_ops() -> list[Op]:
    """Every op of the process that has not been freed, in any registry or none."""
    return [op for reference in _live.valuerefs() if (op := reference()) is not None]


def register_op(
    name: str | OpDef, *, registry: Registry | None = None, replace: bool = False
) -> Op:
    """Start the declaration of an op, from its name or from an OpDef.

    >>> Twice = register_op("Twice", registry=Registry()).input("x: float").output("y: float")
    >>> @Twice.kernel
    ... def twice(x):
    ...     return 2 * x
    >>> Twice([1, 2])
    Tensor([2., 4.], dtype=float32)
    """
    if not isinstance(registry, Registry | None):
        raise RegistrationError(f"registry must be an of.Registry, not {brief(registry)}")
    return Op(name, user_origin(), registry or DEFAULT, replace)
