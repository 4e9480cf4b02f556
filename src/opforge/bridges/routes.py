"""Decides whether a call's kernel gets the framework's tensors, is native, or is called back."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from opforge.core.call import BoundCall
from opforge.core.tentative import is_tentative
from opforge.data.frameworks import TITLES, Framework, get_framework
from opforge.data.libraries import CPU, NUMPY, Library
from opforge.data.shapes import Shape
from opforge.dispatch.kernel import Kernel
from opforge.dispatch.options import ARRAY_API, COMPILED, OPS
from opforge.dispatch.selection import NEEDS_PYTHON, Demand
from opforge.errors import CompileError, DispatchError, blaming
from opforge.native import toolchain
from opforge.native.calling import ranks_of
from opforge.native.code import Compiled, Entry
from opforge.plugins import is_standard
from opforge.support.caching import remember
from opforge.support.messages import listing
from opforge.support.scope import contained

T = TypeVar("T")

DYNAMIC = "dynamic"
"""The label of a standard op's kernel for sizes that only the running program knows."""

is_deploying = ContextVar("is_deploying", default=False)
may_deploy_compiled = ContextVar("may_deploy_compiled", default=True)


def deployment() -> Hashable:
    """It is equal wherever `deployable` has calls choose alike."""
    return is_deploying.get() and (True, may_deploy_compiled.get())


class Route(NamedTuple):
    call: BoundCall
    library: Framework
    demand: Demand
    kernel: Kernel | None
    obstacle: str
    """Why the kernel cannot have the framework's tensors. It is empty if it can."""
    is_native: bool = False
    """Whether the framework calls its compiled code directly, despite that."""

    @staticmethod
    def of(call: BoundCall, library: Framework, *, is_tracing: bool) -> Route:
        if is_deploying.get() and not is_tracing:  # an eager call does as the saved model will
            route = Route.of(call, library, is_tracing=True)
            if route.demand.deployable and not route.obstacle:
                return route
        known, unknown = call.op.kernel_table.memo, _unknown_inputs(call) if is_tracing else None
        is_deployed = is_tracing and is_deploying.get()
        scope = is_deployed and deployment()
        key = Route, call.binding, call.label, library, scope, unknown
        if (found := known.get(key)) is None:
            demand = _demand(call, library, is_deployed=is_deployed)
            kernel = call.op.find(call.binding, demand)
            obstacle = _obstacle(call, library, kernel, unknown) if kernel else "no kernel fits"
            is_native = False
            if kernel and kernel.is_compiled:
                against = _linking_obstacle(call, library, is_saved=demand.deployable)
                obstacle += f", and {against}" * (against not in ("", NEEDS_PYTHON))
                is_native = not against
            found = demand, kernel, obstacle, is_native
            if call.binding.is_shared:
                remember(known, key, found)
        return Route(call, library, *found)

    @property
    def is_followed(self) -> bool:
        """Whether the framework can be left to differentiate the kernel, as it would any code."""
        if self.obstacle or self.kernel is None:
            return False
        return self.kernel is self.call.op.derivative.kernel_to_follow(self.call.binding)

    @property
    def caller(self) -> Library:
        """Who chooses the kernel, once the data has been brought to the host."""
        if self.kernel and self.kernel.options.library == ARRAY_API:
            return CPU  # it will get ndarrays after all, for which a NumPy kernel comes first
        is_there = self.library.name == CPU.name
        return self.library if is_there else get_framework(self.library.framework, CPU.name)

    @staticmethod
    def to_follow(call: BoundCall, library: Framework) -> Route | None:
        """That of the kernel which gives the op its derivative, whichever gives its values."""
        kernel = call.op.derivative.kernel_to_follow(call.binding)
        if kernel is None or _obstacle(call, library, kernel, _unknown_inputs(call)):
            return None
        return Route(call, library, Demand(library.framework, library.name), kernel, "")

    def with_dynamic_sizes(self) -> Route:
        """A standard op may have a kernel in the framework, for sizes that a tracer lacks."""
        if self.kernel is None or not is_standard(self.kernel.origin):
            return self
        kernel = self.call.op.kernel_table.find(
            self.call.binding, self.demand._replace(label=DYNAMIC)
        )
        return self._replace(kernel=kernel, obstacle="", is_native=False) if kernel else self

    def without_compiled(self) -> Route | None:
        """That of a kernel which can be traced, for a compiler that takes no native op."""
        call, demand = self.call, Demand(self.library.framework, self.library.name, self.call.label)
        kernel = call.op.find(call.binding, demand := demand._replace(deployable=True))
        if kernel is None or _obstacle(call, self.library, kernel, _unknown_inputs(call)):
            return None
        return Route(call, self.library, demand, kernel, "")

    def entry(self, input_ranks: Sequence[int | None]) -> Entry:
        """That of a native route. A rank that the tracer does not know is None."""
        assert self.kernel
        compiled: Compiled = self.kernel.implementation
        binding, dims = self.call.binding, [(None,) * n for n in input_ranks if n is not None]
        if not compiled.code.is_typed_by_rank or len(dims) < len(input_ranks):
            return compiled.entry(binding.attrs)
        every = [*input_ranks, *(shape.rank for shape in self.call.output_shapes(dims))]
        return compiled.entry(binding.attrs, () if None in every else ranks_of(binding, every))

    def can_link(self, input_ranks: Sequence[int | None]) -> bool:
        """Whether it is native, and its code can go into a shared library."""
        with self.compiling():
            return self.is_native and self.entry(input_ranks).stands_alone

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """For the block that makes a native op, whose errors then name the op and its kernel."""
        with blaming(self.call.op.name):
            try:
                yield
            except CompileError as error:
                assert self.kernel
                raise self.kernel.not_compiling(error) from None

    def run(self, inputs: Sequence[Any], shapes: Sequence[Shape] | None = None) -> list[Any]:
        """The kernel's outputs, which carry whatever derivatives the op declares that they have."""
        call, library, binding = self.call, self.library, self.call.binding
        assert self.kernel
        if shapes is None:
            shapes = call.output_shapes(list(map(library.dims_of, inputs)))
        if binding.op_def.not_differentiable:
            inputs = _constant_unless(library, inputs, binding.differentiable_inputs)
        inputs = list(inputs)
        for position, constant in zip(binding.value_inputs, call.constants, strict=True):
            if position in binding.host_inputs and constant is not None:
                inputs[position] = CPU.read_only(constant)
        with blaming(call.op.name):
            launcher = call.op.kernel_table.launcher(self.kernel, binding, library)
            outputs = launcher.trace(inputs, shapes)
        if binding.op_def.not_differentiable:
            return _constant_unless(library, outputs, binding.differentiable_outputs)
        return outputs

    def trace(self, function: Callable[..., T], *args: Any) -> T | None:
        """`function`, which runs the kernel. None if the call is to go back to Python instead.

        A decomposition or a standard kernel may need what no compiler knows, such as a size.
        """
        if self.obstacle or self.kernel is None:
            self.require_no_python()
            return None
        is_asked_for = self.kernel.options.library != OPS and not is_standard(self.kernel.origin)
        return function(*args) if is_asked_for else tentatively(function, *args)

    def require_no_python(self) -> None:
        """Inside `deployable`, raise unless the kernel can be traced or is native."""
        if is_deploying.get():
            demand = _deployable(self.call, self.library, self.demand)
            kernel = self.call.op.choose(self.call.binding, demand)
            if self.obstacle and not self.is_native:
                problem = f"cannot be traced inside of.deployable(), although it has {kernel}"
                raise DispatchError(f"{problem}: {self.obstacle}").blame(self.call.op.name)

    def foreseen(self) -> tuple[Demand, str]:
        """See `Handler.foresee`."""
        if not self.obstacle:
            is_opaque = self.kernel is not None and not self.demand.can_trace(self.kernel)
            return self.demand, ", as one opaque op" if is_opaque else ", which a compiler traces"
        demand = self.demand._replace(framework=NUMPY) if self.caller is CPU else self.demand
        if is_deploying.get():
            demand = _deployable(self.call, self.library, demand)
        if self.is_native:
            return demand, ", which a compiler calls as a native op"
        return demand, f", which a compiler calls back: {self.obstacle}"


@contained
def tentatively(function: Callable[..., T], *args: Any) -> T | None:
    """None if it fails, unless there is no Python to fall back on."""
    is_tentative.set(True)
    if is_deploying.get():
        return function(*args)
    try:
        return function(*args)
    except Exception:  # if the fault is real, it shows again when the kernel runs on real arrays
        return None


def with_constants(call: BoundCall, inputs: Sequence[Any], library: Library) -> BoundCall:
    """For tensors whose values are at hand."""
    if not call.binding.value_inputs:
        return call
    pairs = zip(call.binding.value_inputs, call.constants, strict=True)
    constants = [library.to_numpy(inputs[i]) if known is None else known for i, known in pairs]
    return call._replace(constants=tuple(constants))


def _demand(call: BoundCall, library: Framework, *, is_deployed: bool) -> Demand:
    op, binding, demand = call.op, call.binding, Demand(library.framework, library.name, call.label)
    if is_deployed and op.find(binding, deployable := _deployable(call, library, demand)):
        return deployable
    if library.name == CPU.name:
        return demand
    # Only PyTorch lends its memory on an accelerator. A callback gets a copy on the host.
    kernel = op.kernel_table.find(binding, demand)
    stays = kernel and (library.framework == "torch" or demand.can_trace(kernel))
    return demand if stays else demand._replace(device=CPU.name)


def _deployable(call: BoundCall, library: Framework, demand: Demand) -> Demand:
    against = _linking_obstacle(call, library, is_saved=True)
    if not (against or may_deploy_compiled.get()):
        against = "is left out by compiled=False"
    return demand._replace(deployable=True, against_compiled=against)


def _linking_obstacle(call: BoundCall, library: Framework, *, is_saved: bool) -> str:
    if not call.op.kernel_table.compiled_kernels:
        return NEEDS_PYTHON
    if library.name != CPU.name:
        return f"is native only on the CPU, not on {library.name}"
    if against := library.linking_obstacle(call, is_saved=is_saved):
        return against
    return (absence := toolchain.absence()) and f"has {absence} for the framework's adapter"


def _unknown_inputs(call: BoundCall) -> tuple[str, ...]:
    """The axes and sizes whose values a tracer lacks."""
    binding = call.binding
    if not binding.host_inputs:
        return ()
    pairs = zip(binding.value_inputs, call.constants, strict=False)
    known = {position for position, constant in pairs if constant is not None}
    return tuple([binding.inputs.names[i] for i in binding.host_inputs if i not in known])


def _obstacle(
    call: BoundCall, library: Framework, kernel: Kernel, unknown: tuple[str, ...] | None
) -> str:
    """`unknown` is None where nothing is being traced."""
    binding, options = call.binding, kernel.options
    if options.library not in (library.framework, ARRAY_API, OPS):
        return f"it is written in {(TITLES | COMPILED).get(options.library, 'NumPy')}"
    if options.device not in (None, library.name):
        return f"it needs the data on {options.device}"
    if options.library == ARRAY_API:
        for dtype in (*binding.input_types, *binding.output_types):
            if not library.computes_in(dtype):
                return f"{TITLES[library.framework]}'s array API lacks {dtype}"
    if unknown is None:
        is_quicker_on_arrays = options.library == OPS and library.name == CPU.name
        return "it is quicker on ndarrays" if is_quicker_on_arrays else ""
    if call.has_effects or binding.ref_inputs or binding.op_def.ticketed:
        return "the op has state or effects, which tracing would freeze"
    return f"it needs {listing(unknown)} as plain numbers, not as a tensor" if unknown else ""


def _constant_unless(
    library: Framework, tensors: Sequence[Any], flows: Sequence[bool]
) -> list[Any]:
    pairs = zip(tensors, flows, strict=True)
    return [x if varies else library.stop_gradient(x) for x, varies in pairs]
