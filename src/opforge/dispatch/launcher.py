"""The one way to call a kernel: outside any graph, on protected inputs, with outputs checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from opforge.binding.binder import Binding
from opforge.binding.numbers import require_real
from opforge.data import tickets
from opforge.data.handles import Handle
from opforge.data.libraries import CPU, Library
from opforge.defs.naming import parameter_name
from opforge.dispatch.kernel import Kernel
from opforge.dispatch.outputs import Contract, Sharing
from opforge.dispatch.unrolling import LONG, Arg, unrolled
from opforge.support import trees
from opforge.support.codegen import Function
from opforge.support.scope import outside_graphs


def input_devices(binding: Binding, device: Library) -> tuple[Library, ...]:
    """Where a kernel for `device` finds each of its inputs."""
    return tuple([CPU if i in binding.host_inputs else device for i in range(binding.inputs.count)])


class Launcher:
    """A kernel that is ready to run for one binding on one device."""

    def __init__(
        self,
        kernel: Kernel,
        binding: Binding,
        device: Library,
        source: Library | None = None,
        numbers: Mapping[str, Function] | None = None,
    ) -> None:
        """`source` is where the inputs are, for a kernel that brings them to `device`.

        Given the readers of the op's `numbers`, it serves the binding's whole family. Their values
        then follow the inputs.
        """
        self.numbers = numbers or {}
        for name, value in binding.attrs.items() if binding.is_symbolic else ():
            require_real(name, value)
        self.kernel, self.binding, self.device = kernel, binding, device
        self.input_devices = input_devices(binding, source or device)
        self.output_device = CPU if kernel.options.host_outputs else device
        self._contract = Contract(kernel, binding, self.input_devices, self.output_device)
        self._flat: dict[Sharing, Function] = {}
        try:
            self._function = outside_graphs(kernel.instantiate, binding, device)
        except Exception as error:
            raise self._contract.failure(error) from error
        if binding.op_def.ticketed:
            self._function = _issuing_tickets(self._function, binding, self.output_device)

    def prepare(
        self,
        sharing: Sharing = "nothing",
        readers: Sequence[Function | None] = (),
        finish: Function | None = None,
    ) -> Function:
        """The kernel with all of its checks, as a function in the kernel's own form.

        An arg first passes through its reader, if it has one, and the result through `finish`.
        That spares the caller a function of its own around this one.
        """
        binding, layout, args, protectors = self.binding, self.binding.inputs, [], []
        readers, first = readers or [None] * len(layout.args), 0
        for arg, length, read in zip(layout.args, layout.lengths, readers, strict=True):
            size = 1 if length is None else max(length, 0)
            place = self.input_devices[first] if size else CPU
            decides_shapes = size > 0 and first in binding.value_inputs
            is_ndarray, capped = (
                place is CPU and not binding.has_handles,
                length and min(length, LONG),
            )
            args.append(Arg(capped, bool(read), arg.is_ref, decides_shapes, is_ndarray))
            protectors.append(_sparing_handles(place) if binding.has_handles else place.read_only)
            first += size
        dtypes = [t.numpy for t in binding.output_types if t.kind not in ("string", "opaque")]
        are_plain = binding.outputs.is_flat and len(dtypes) == binding.outputs.count
        are_independent = self.output_device is CPU and not binding.op_def.data_sizes
        count = len(dtypes) if are_plain and are_independent else None
        keywords = [
            x if x in self.kernel.keywords else "" for x in map(parameter_name, self.numbers)
        ]
        prepare = unrolled(tuple(args), tuple(keywords), count, sharing != "anything")
        readers = [*readers, *self.numbers.values()]
        return prepare(self._function, self._contract, sharing, readers, protectors, dtypes, finish)

    def run(
        self, inputs: Sequence[Any], sharing: Sharing = "nothing", numbers: Sequence[Any] = ()
    ) -> list[Any]:
        """The same, from one flat row of arrays to another."""
        if sharing not in self._flat:
            self._flat[sharing] = self.prepare(sharing, finish=self.binding.outputs.unpack)
        outputs: list[Any] = self._flat[sharing](*self.binding.inputs.group(inputs), *numbers)
        return outputs


def _issuing_tickets(kernel: Function, binding: Binding, device: Library) -> Function:
    op_def = binding.op_def

    def issue(handle: object) -> Any:
        ticket = tickets.issue(handle)
        return ticket if device is CPU else tickets.tie(device.from_numpy(ticket), ticket)

    def function(*args: Any, **keywords: Any) -> Any:
        result = kernel(*args, **keywords)
        if not isinstance(result, tuple | list) or len(result) != len(op_def.results):
            return result  # the Contract reports it
        parts = enumerate(result)
        return tuple(trees.map_leaves(issue, x) if i in op_def.ticketed else x for i, x in parts)

    return function


def _sparing_handles(place: Library) -> Function:
    return lambda value: value if isinstance(value, Handle) else place.read_only(value)
