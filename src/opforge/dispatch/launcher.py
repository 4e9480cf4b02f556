"""The one way to call a kernel: outside any graph, on protected inputs, with outputs checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from opforge.binding.binder import Binding
from opforge.binding.numbers import require_real
from opforge.data.frameworks import Framework
from opforge.data.handles import Handle
from opforge.data.libraries import CPU, NUMPY, Library, unprotected
from opforge.data.shapes import Shape
from opforge.defs.naming import parameter_name
from opforge.dispatch import adapters, loans
from opforge.dispatch.inferring import Inference
from opforge.dispatch.kernel import Kernel
from opforge.dispatch.outputs import Contract, Sharing
from opforge.dispatch.unrolling import LONG, Arg, unrolled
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
        self.kernel, self.binding, self.device = kernel, binding, device
        self.input_devices = input_devices(binding, source or device)
        self._library = library = kernel.library_on(device)
        is_on_host = kernel.options.host_outputs and library.framework == NUMPY
        self.output_device = CPU if is_on_host else device
        places, home = self.input_devices, self.output_device
        if library is not device:
            places, home = input_devices(binding, library), library
        self._contract = Contract(kernel, binding, places, home)
        self._flat: dict[Sharing, Function] = {}
        try:
            self._function = outside_graphs(kernel.instantiate, binding, library)
        except Exception as error:
            raise self._contract.failure(error) from error
        if binding.op_def.ticketed:
            self._function = adapters.issuing_tickets(self._function, binding, home)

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
        binding = self.binding
        for name, value in binding.attrs.items() if binding.is_symbolic else ():
            require_real(name, value)
        if isinstance(self._library, Framework) and self._library is not self.device:
            launch = self._prepare(sharing, (), None)
            return loans.lending(launch, binding, self._library, self.device, readers, finish)
        return self._prepare(sharing, readers, finish)

    def _prepare(
        self, sharing: Sharing, readers: Sequence[Function | None], finish: Function | None
    ) -> Function:
        binding, layout, args, protectors = self.binding, self.binding.inputs, [], []
        readers, first, home = readers or [None] * len(layout.args), 0, self._contract.output_device
        for arg, length, read in zip(layout.args, layout.lengths, readers, strict=True):
            size = 1 if length is None else max(length, 0)
            place = self._contract.input_devices[first] if size else CPU
            decides_shapes = size > 0 and first in binding.value_inputs
            is_protected = not (arg.is_ref or place.read_only is unprotected)
            is_ndarray = place is CPU and not binding.has_handles
            capped = length and min(length, LONG)
            has_bytes = all(t.kind != "string" for t in binding.input_types[first : first + size])
            args.append(
                Arg(capped, bool(read), is_protected, decides_shapes, is_ndarray, has_bytes)
            )
            protectors.append(_sparing_handles(place) if binding.has_handles else place.read_only)
            first += size
        kinds = [t.kind for t in binding.output_types]
        gives_list = binding.outputs.lengths == (len(kinds),) and len(kinds) < LONG
        has_form = binding.outputs.is_flat or gives_list
        are_plain = has_form and not {"string", "opaque"}.intersection(kinds)
        places = {home, *self._contract.input_devices}
        is_on_host = home is CPU or (places == {home} and home.name == CPU.name)
        is_simple = are_plain and is_on_host and not binding.op_def.data_sizes
        dtypes = list(map(home.native, binding.output_types)) if is_simple else []
        keywords = [
            x if x in self.kernel.keywords else "" for x in map(parameter_name, self.numbers)
        ]
        count = len(dtypes) if is_simple else None
        detaches = sharing != "anything"
        prepare = unrolled(tuple(args), tuple(keywords), count, gives_list, detaches, home is CPU)
        readers = [*readers, *self.numbers.values()]
        inference, contract = Inference(binding), self._contract
        return prepare(
            self._function, contract, inference, sharing, readers, protectors, dtypes, finish
        )

    def run(
        self, inputs: Sequence[Any], sharing: Sharing = "nothing", numbers: Sequence[Any] = ()
    ) -> list[Any]:
        """The same, from one flat row of arrays to another."""
        if sharing not in self._flat:
            self._flat[sharing] = self.prepare(sharing, finish=self.binding.outputs.unpack)
        outputs: list[Any] = self._flat[sharing](*self.binding.inputs.group(inputs), *numbers)
        return outputs

    def trace(self, inputs: Sequence[Any], shapes: Sequence[Shape]) -> list[Any]:
        """`run` for a framework's tensors, whose sizes may be no numbers, and so no keys.

        The caller has inferred the `shapes` of the outputs, which checks those of the inputs.
        """
        contract, args = self._contract, self.binding.inputs.group(inputs)
        try:
            result = outside_graphs(self._function, *args)
        except Exception as error:
            raise contract.failure(error) from error
        result = contract.detached(contract.checked(result, shapes, args), args, "nothing")
        return self.binding.outputs.unpack(result)


def _sparing_handles(place: Library) -> Function:
    return lambda value: value if isinstance(value, Handle) else place.read_only(value)
