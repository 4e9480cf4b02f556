"""The one piece of code that calls a kernel.

It leaves the graph scope, protects the inputs, checks the outputs and detaches them. That is
written out for each number of args, since a loop over them would cost more than a small kernel.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opforge.binding.binder import MAX_KEY_BYTES, Binding
from opforge.data.libraries import CPU, Library
from opforge.data.shapes import Shape
from opforge.dispatch.contract import Contract, Sharing
from opforge.dispatch.kernel import Kernel
from opforge.support.caching import remember
from opforge.support.codegen import Function, define
from opforge.support.scope import active_scope, outside_graphs

_TEMPLATE = """
def prepare(kernel, contract, sharing, protectors, dtypes):
    [{protectors}], [{dtypes}], known_shapes = protectors, dtypes, {{}}

    def launch({args}):
        key = ({key})
        shapes = known_shapes.get(key)
        if shapes is None:
            shapes = keep(known_shapes, key, contract.shapes(({args})))
        {protect}
        try:
            result = kernel({views}) if scope() is None else outside_graphs(kernel, {views})
        except Exception as error:
            raise contract.failure(error) from error
        if not ({is_right}):
            result = contract.checked(result, shapes)
        elif {is_new}:
            return result
        return contract.detached(result, ({args}), sharing)

    return launch
"""


def input_devices(binding: Binding, device: Library) -> tuple[Library, ...]:
    """Where a kernel for `device` finds each of its inputs."""
    return tuple([CPU if i in binding.host_inputs else device for i in range(binding.inputs.count)])


class Launcher:
    """A kernel that is ready to run for one binding on one device."""

    def __init__(
        self, kernel: Kernel, binding: Binding, device: Library, source: Library | None = None
    ) -> None:
        """`source` is where the inputs are, for a kernel that brings them to `device`."""
        self.kernel, self.binding, self.device = kernel, binding, device
        self.input_devices = input_devices(binding, source or device)
        self.output_device = CPU if kernel.options.host_outputs else device
        self._contract = Contract(kernel, binding, self.input_devices, self.output_device)
        self._prepared: dict[Sharing, Function] = {}
        try:
            self._function = outside_graphs(kernel.instantiate, binding, device)
        except Exception as error:
            raise self._contract.failure(error) from error

    def prepare(self, sharing: Sharing = "nothing") -> Function:
        """The kernel with all of its checks, as a function in the kernel's own form."""
        return self._prepared.get(sharing) or self._prepared.setdefault(
            sharing, self._write(sharing)
        )

    def run(self, inputs: Sequence[Any], sharing: Sharing = "nothing") -> list[Any]:
        """The same, from one flat row of arrays to another."""
        binding = self.binding
        return binding.outputs.unpack(self.prepare(sharing)(*binding.inputs.group(inputs)))

    def _write(self, sharing: Sharing) -> Function:
        binding, inputs, protectors = self.binding, [], []
        rows = binding.inputs.group(range(binding.inputs.count))
        for arg, row in zip(binding.inputs.args, rows, strict=True):
            is_list = isinstance(row, list)
            first = next(iter(row), None) if is_list else row
            place = CPU if first is None else self.input_devices[first]
            inputs.append(_Input(is_list, arg.is_ref, first in binding.value_inputs, place is CPU))
            protect = (lambda array: array) if arg.is_ref else place.read_only
            protectors.append(_for_each(protect) if is_list else protect)
        is_plain = binding.outputs.is_flat and self.output_device is CPU
        is_plain &= all(dtype.kind not in ("string", "opaque") for dtype in binding.output_types)
        dtypes = [dtype.numpy for dtype in binding.output_types] if is_plain else []
        prepare = _template(tuple(inputs), len(dtypes) if is_plain else None, sharing != "anything")
        launch: Function = prepare(self._function, self._contract, sharing, protectors, dtypes)
        return launch


class _Input(NamedTuple):
    is_list: bool
    is_ref: bool
    decides_shapes: bool
    is_on_host: bool

    def key(self, x: str) -> str:
        """An expression for all about the arg that the outputs' shapes depend on."""
        if self.is_list:
            return "None" if self.decides_shapes else f"*[array.shape for array in {x}]"
        return f"{x}.shape, content({x})" if self.decides_shapes else f"{x}.shape"

    def protect(self, i: int) -> str:
        if self.is_on_host and not (self.is_list or self.is_ref):
            return f"view{i} = x{i}.view(); view{i}.setflags(False)"
        return (
            f"view{i} = x{i}" if self.is_ref and not self.is_list else f"view{i} = protect{i}(x{i})"
        )


@functools.lru_cache(maxsize=256)
def _template(inputs: tuple[_Input, ...], outputs: int | None, must_be_new: bool) -> Function:
    """`outputs` is their number, if each is one ndarray of numbers. Others are checked in full."""
    xs = [f"x{i}" for i in range(len(inputs))]
    ys = ["result"] if outputs == 1 else [f"result[{i}]" for i in range(outputs or 0)]
    form = {None: ["False"], 0: ["result is None"], 1: []}
    is_right = form.get(outputs, [f"type(result) is tuple and len(result) == {outputs}"]) + [
        f"type({y}) is ndarray and {y}.dtype is dtype{i} "
        f"and ({y}.shape == shapes[{i}]._dims or shapes[{i}]._dims is None)"
        for i, y in enumerate(ys)
    ]
    # An array that owns its memory is no view, but it may still be another array itself.
    is_new = [f"{y}.base is None and {y}.flags.writeable" for y in ys]
    is_new += [f"{a} is not {b}" for a, b in itertools.combinations(ys + xs, 2) if a in ys]
    is_new += ["False" for input in inputs if input.is_list and input.is_ref and ys]
    source = _TEMPLATE.format(
        protectors=", ".join(f"protect{i}" for i in range(len(xs))),
        dtypes=", ".join(f"dtype{i}" for i in range(len(ys))),
        args="".join(f"{x}, " for x in xs),
        key="".join(f"{input.key(x)}, " for input, x in zip(inputs, xs, strict=True)),
        protect="; ".join(input.protect(i) for i, input in enumerate(inputs)),
        views=", ".join(f"view{i}" for i in range(len(xs))),
        is_right=" and ".join(is_right),
        is_new=(must_be_new and " and ".join(is_new)) or "True",
    )
    helpers = {"ndarray": np.ndarray, "content": _content, "keep": _keep}
    helpers |= {"scope": active_scope.get, "outside_graphs": outside_graphs}
    return define("prepare", source, helpers)


def _for_each(function: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    return lambda arrays: list(map(function, arrays))


def _content(array: Any) -> bytes | None:
    """None for an array that can be no part of a key."""
    is_small = type(array) is np.ndarray and array.nbytes <= MAX_KEY_BYTES
    return array.tobytes() if is_small and not array.dtype.hasobject else None


def _keep(
    known: dict[Hashable, tuple[Shape, ...]], key: tuple[Any, ...], shapes: tuple[Shape, ...]
) -> tuple[Shape, ...]:
    return shapes if None in key else remember(known, key, shapes)
