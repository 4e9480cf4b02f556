"""One valid call of an op, and the kernels that could serve it."""

from __future__ import annotations

import math
import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from opforge.binding.binder import Binding
from opforge.core.op import Op
from opforge.data import tickets
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.data.frameworks import TITLES
from opforge.data.handles import Handle
from opforge.data.libraries import CPU, Library, get_device
from opforge.dispatch.kernel import Kernel
from opforge.dispatch.launcher import input_devices
from opforge.errors import DispatchError, KernelError, MissingExtraError, ValidationError
from opforge.plugins import is_standard
from opforge.testing.handles import from_device, is_boxed, to_device
from opforge.testing.inputs import Recipe
from opforge.testing.memory import Guards
from opforge.testing.report import CRASH, OUTPUTS, WRITES, Fault


class Case(NamedTuple):
    op: Op
    binding: Binding
    inputs: tuple[Array, ...]
    """In one flat row, on the CPU. No kernel gets these, only copies. A Handle is boxed."""
    sample: str = ""
    """An expression for the sample that the case came from, if any."""
    is_brief: bool = False
    """Whether to do no more than run it. Most combinations of attrs and shapes get only that."""
    guessed: tuple[str, ...] = ()
    """The attrs and inputs whose values are guesses, which a kernel may therefore refuse."""
    recipe: Recipe | None = None
    """How its inputs were made up, if they were."""
    is_rescaled: bool = False
    """Whether it is another case with large or tiny values, for which only gross errors count."""

    @staticmethod
    def of(op: Op, setting: Mapping[str, Any], inputs: Sequence[Array]) -> Case:
        """Raises ValidationError if the declaration refuses the call."""
        binding = bind(op, setting)
        binding.shapes_from(inputs)
        return Case(op, binding, tuple(inputs))

    def with_inputs(self, inputs: Sequence[Array]) -> Case:
        return self._replace(inputs=tuple(inputs))

    def with_values_of(self, other: Case) -> Case:
        """The other's inputs, in this case's dtypes."""
        pairs = zip(other.inputs, self.inputs, strict=True)
        return self.with_inputs([theirs.astype(ours.dtype) for theirs, ours in pairs])

    @property
    def input_names(self) -> list[str]:
        return list(self.binding.inputs.names)

    @property
    def handles(self) -> list[Handle[Any]]:
        """Those among the inputs."""
        return [array.item() for array in self.inputs if is_boxed(array)]

    @property
    def result_names(self) -> list[str]:
        outputs = [f"output {name}" for name in self.binding.visible.names]
        return outputs + [f"Ref input {self.input_names[i]}" for i in self.binding.ref_inputs]

    @property
    def eps(self) -> float:
        """The precision of the coarsest float that goes in or comes out."""
        outputs = self.binding.output_types[: self.binding.visible.count]
        return max(map(eps_of, (*self.binding.input_types, *outputs)), default=0.0)

    @property
    def is_half_precision(self) -> bool:
        """Or coarser still."""
        return self.eps > 1e-4

    @property
    def likeness(self) -> Hashable:
        """Equal for the cases that one sample or recipe gives in dtypes of the same kinds."""
        attrs = self.binding.attrs
        plain = [repr(attrs[attr.name]) for attr in self.op.op_def.attrs if attr.kind != "type"]
        kinds = [t.kind for t in (*self.binding.input_types, *self.binding.output_types)]
        shapes = [array.shape for array in self.inputs]
        values = self.recipe.values if self.recipe else self.sample
        return values, self.binding.inputs.lengths, *plain, *kinds, *shapes

    @property
    def complexity(self) -> tuple[bool, int]:
        """Orders cases as examples. An empty one suggests that emptiness matters, so it is last."""
        sizes = [math.prod(array.shape) for array in self.inputs]
        return 0 in sizes, sum(sizes)


def bind(op: Op, setting: Mapping[str, Any]) -> Binding:
    """A setting has the attrs, those that a call would infer too, and None for absent inputs."""
    absent = [arg.name for arg in op.op_def.inputs if arg.name in setting]
    resolved = op.op_def.resolve({k: x for k, x in setting.items() if k not in absent}, absent)
    return op.binder.bind(resolved.input_types, resolved.inputs.lengths, resolved.attrs)


def setting_of(binding: Binding) -> dict[str, Any]:
    """The reverse of `bind`."""
    return {**binding.attrs, **dict.fromkeys(binding.inputs.absent)}


def eps_of(dtype: DType) -> float:
    return float(dtype.limits.eps) if dtype.kind in ("float", "complex") else 0.0


class Route(NamedTuple):
    """A kernel on its device."""

    kernel: Kernel
    device: Library
    winner: Kernel
    """The kernel that dispatch picks for this device and label."""

    @property
    def is_chosen(self) -> bool:
        return self.winner is self.kernel

    @property
    def is_overridden(self) -> bool:
        """Whether a narrower kernel takes the call, perhaps because this one could not."""
        ours, theirs = self.kernel.options, self.winner.options
        is_rival = (ours.priority, ours.library) == (theirs.priority, theirs.library)
        return is_rival and not self.is_chosen

    @property
    def is_default(self) -> bool:
        return self.is_chosen and self.device is CPU and not self.kernel.options.label

    def run(self, case: Case, *, residuals: bool = False) -> list[Array]:
        """The outputs, and then what the Ref inputs hold afterwards. Raises Fault.

        The `residuals` come between those. Kernels need not agree on them, so few checks ask.
        """
        return self.run_on(case, [array.copy() for array in case.inputs], residuals=residuals)

    def run_on(
        self, case: Case, copies: Sequence[Array], *, residuals: bool = False
    ) -> list[Array]:
        """Like `run`, on copies of the case's inputs that the caller has laid out."""
        device, refs, guards = self.device, case.binding.ref_inputs, Guards()
        places = input_devices(case.binding, device)
        placed = [to_device(place, array) for place, array in zip(places, copies, strict=True)]
        try:
            launcher = case.op.kernel_table.launcher(self.kernel, case.binding, device)
            outputs = guards.around(launcher.run, placed)
        except KernelError as error:
            cause = error.__cause__
            kind = OUTPUTS if cause is None else WRITES if "read-only" in str(cause) else CRASH
            raise Fault(kind, str(error), self.kernel) from error
        if breach := guards.breach():
            position, side = breach
            message = f"{self} wrote {side} of output {case.binding.outputs.names[position]}"
            raise Fault(WRITES, message, self.kernel)
        after = [from_device(place, array) for place, array in zip(places, placed, strict=True)]
        for position, array in enumerate(case.inputs):
            if position not in refs and not _is_unchanged(array, after[position]):
                message = f"{self} wrote to input {case.input_names[position]}"
                raise Fault(WRITES, message, self.kernel)
        outputs = outputs if residuals else outputs[: case.binding.visible.count]
        fetched = [from_device(launcher.output_device, x) for x in outputs]
        if residuals and case.op.op_def.ticketed:  # a Handle lives only as long as its own ticket
            fetched = [tickets.tie(x.copy(), y) for x, y in zip(fetched, outputs, strict=True)]
        return fetched + [after[i] for i in refs]

    def __str__(self) -> str:
        label = self.kernel.options.label
        place = "" if self.device is CPU else f" on {self.device}"
        return f"{self.kernel}{place}" + (f" (label {label!r})" if label else "")


def _is_unchanged(before: Array, after: Array) -> bool:
    if before.dtype.hasobject:
        return bool(before.tolist() == after.tolist())
    return before.tobytes() == after.tobytes()


def routes_for(case: Case) -> list[Route]:
    """Every kernel that could serve a case. The one that a plain call gets comes first."""
    routes = []
    if case.op.decomposed and not case.op.kernel_table.covers(case.binding, CPU):
        stand_in = case.op.decomposed.kernel
        routes.append(Route(stand_in, CPU, stand_in))
    for kernel in case.op.kernels:
        options = kernel.options
        if not options.constraints.unmet(case.binding.attrs) and (
            device := _device_for(kernel, case)
        ):
            try:
                winner = case.op.select(case.binding, device, options.label)
            except DispatchError as error:
                raise Fault("dispatch", str(error)) from error
            routes.append(Route(kernel, device, winner))
    return sorted(
        routes, key=lambda r: (r.device is not CPU, bool(r.kernel.options.label), not r.is_chosen)
    )


def _device_for(kernel: Kernel, case: Case) -> Library | None:
    """None if the kernel's device or library is not there, or cannot hold the inputs."""
    types = [
        t for t in (*case.binding.input_types, *case.binding.output_types) if t.kind != "opaque"
    ]
    name = kernel.options.library
    if kernel.is_compiled and kernel.implementation.obstacle(case.binding.attrs):
        return None
    if is_standard(kernel.origin) and name in TITLES and name not in sys.modules:
        return None  # importing a framework takes seconds
    try:
        device = get_device(kernel.options.device or CPU.name)
        if (library := kernel.library_on(device)) is not device:
            for dtype in types:
                library.native(dtype)
    except (ValidationError, MissingExtraError):
        return None
    if device is CPU:
        return device
    pairs = zip(case.inputs, case.binding.input_types, strict=True)
    try:
        fits = all(
            is_boxed(array) or device.dtype_of(device.from_numpy(array.copy())) is dtype
            for array, dtype in pairs
        )
        for dtype in types:
            device.empty((), dtype)
    except Exception:  # each array library refuses in its own way
        return None
    return device if fits else None
