"""Runs a kernel, with the checks that are always on."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opforge import dtypes
from opforge.binding.binder import Binding
from opforge.caching import remember
from opforge.codegen import define
from opforge.devices import CPU, Device
from opforge.dispatch.kernel import Kernel
from opforge.dispatch.outputs import check_outputs
from opforge.errors import KernelError, ValidationError
from opforge.messages import shorten
from opforge.shapes import Shape


class Launcher:
    """A kernel that is ready to run for one binding on one device."""

    def __init__(self, kernel: Kernel, binding: Binding, device: Device) -> None:
        self.kernel, self.binding, self.device = kernel, binding, device
        try:
            self._function = kernel.instantiate(binding, device)
        except Exception as error:
            raise self._failure(error) from error

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """Run on inputs that are read-only already. The outputs may be views of them."""
        shapes = self.binding.shapes_from(inputs)
        try:
            result = self._function(*self.binding.inputs.group(inputs))
        except Exception as error:
            raise self._failure(error) from error
        return self._check(result, shapes)

    def run_isolated(self, inputs: Sequence[Any], keep_refs: bool = False) -> list[Any]:
        """Run on a caller's arrays, and give outputs that share no memory with them."""
        device, refs = self.device, self.binding.ref_inputs
        outputs = self.run([x if i in refs else device.read_only(x) for i, x in enumerate(inputs)])
        detached = device.detach(outputs, inputs)
        if keep_refs:
            for position, (_, arg) in enumerate(self.binding.outputs.slots()):
                if arg.is_ref and any(outputs[position] is inputs[i] for i in refs):
                    detached[position] = outputs[position]
        return detached

    @functools.cached_property
    def run_single(self) -> Callable[..., Any] | None:
        """`run` unrolled, from ndarrays to one ndarray, or None if the op is not that simple."""
        binding = self.binding
        if self.device is not CPU or binding.ref_inputs or binding.outputs.lengths != (None,):
            return None
        has_lists = any(length is not None for length in binding.inputs.lengths)
        if has_lists or binding.value_inputs or binding.output_types[0] is dtypes.STRING:
            return lambda *inputs: self.run(inputs)[0]
        expected: dict[Any, Shape] = {}
        unrolled: Callable[..., Any] = _unroller(len(binding.input_types))(
            function=self._function,
            dtype=binding.output_types[0].numpy,
            known=expected.get,
            infer=lambda dims: remember(expected, dims, binding.output_shapes(dims)[0]),
            failure=self._failure,
            check=self._check,
        )
        return unrolled

    def _check(self, result: Any, shapes: Sequence[Shape]) -> list[Any]:
        try:
            return check_outputs(result, self.binding, self.device, shapes)
        except ValidationError as error:
            raise KernelError(f"{self.kernel} returned {error}") from None

    def _failure(self, error: Exception) -> KernelError:
        detail = shorten(str(error), 600)
        if "read-only" in detail:
            detail += ". A kernel may write only to inputs declared as Ref(T)"
        message = f"{self.kernel} raised {type(error).__name__}"
        return KernelError(f"{message}: {detail}" if detail else message)


_UNROLLED = """
def unroll(function, dtype, known, infer, failure, check):
    def run_single({inputs}):
        dims = ({shapes})
        shape = known(dims)
        if shape is None:
            shape = infer(dims)
        try:
            result = function({inputs})
        except Exception as error:
            raise failure(error) from error
        if type(result) is ndarray and result.dtype is dtype:
            if result.shape == shape._dims or shape._dims is None:
                return result
        return check(result, [shape])[0]
    return run_single
"""


@functools.lru_cache(maxsize=64)
def _unroller(arity: int) -> Callable[..., Any]:
    names = [f"x{position}" for position in range(arity)]
    shapes = "".join(f"{name}.shape, " for name in names)
    source = _UNROLLED.format(inputs=", ".join(names), shapes=shapes)
    return define("unroll", source, {"ndarray": np.ndarray})
