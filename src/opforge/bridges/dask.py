"""The bridge to Dask: a task for each chunk along the `...` of a batched op."""

from __future__ import annotations

import math
import operator
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from opforge.binding.binder import Dims
from opforge.bridges.batching import batch_axes
from opforge.bridges.handler import FrameworkHandler, unknown_shape
from opforge.core import eager, handlers
from opforge.core.call import BoundCall, Call
from opforge.core.handlers import Blank, outlined
from opforge.core.op import Op
from opforge.data import arrays
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.data.tensor import unwrap
from opforge.defs.layout import Lengths
from opforge.errors import ValidationError, blaming


class _Task(NamedTuple):
    """What a worker runs. It is an ordinary call, so it checks each chunk as it really is."""

    op: Op
    lengths: Lengths
    attrs: Mapping[str, Any]
    label: str

    def run(self, *chunks: Any) -> tuple[Array, ...]:
        inputs = []
        for chunk in chunks:
            while type(chunk) is list:  # once for each axis that is not a batch axis
                (chunk,) = chunk
            inputs.append(chunk)
        call = Call(self.op, inputs, self.lengths, self.attrs, label=self.label)
        with blaming(self.op.name):
            return tuple(map(unwrap, handlers.run(call, eager.HANDLER)))


class _DaskHandler(FrameworkHandler):
    title = "Dask's arrays"

    def launch(self, call: BoundCall, inputs: list[Any]) -> Sequence[Any]:
        binding = call.binding
        if not binding.output_types:
            raise ValidationError("the op has no outputs, so Dask would never run it")
        inputs = [x if isinstance(x, da.Array) else da.from_array(x, -1, False) for x in inputs]
        shapes = call.output_shapes(list(map(self.dims_of, inputs)))
        call.require_kernel()
        for position, shape in enumerate(shapes[: binding.visible.count]):
            if shape.rank is None:
                raise unknown_shape(call, position, shape, "a Dask array needs a rank")
        results = _run_by_chunk(call, inputs)
        outputs = []
        for position, (_, arg) in enumerate(binding.visible.slots):
            shape, dtype = shapes[position], binding.output_types[position].numpy
            batch = batch_axes(arg, len(shape)) if binding.op_def.is_batched else range(0)
            index = _index("output", len(shape), batch)
            sizes = [math.nan if size is None else size for size in shape]
            output = da.blockwise(
                operator.getitem,
                index,
                *(results, _index("output", results.ndim, range(results.ndim)), position, None),
                new_axes={
                    index[axis]: size for axis, size in enumerate(sizes) if axis not in batch
                },
                meta=np.empty((0,) * len(shape), dtype),
                align_arrays=False,
                name=_unique_name(call.op),
            )
            outputs.append(output)
        return outputs + [None] * (binding.outputs.count - len(outputs))  # nothing reads residuals

    def blank(self, tensor: Any) -> Blank:
        shape, dtype = tensor.shape, tensor.dtype
        return lambda change: da.zeros(outlined(shape, change), dtype=dtype)

    def dtype_of(self, tensor: Any) -> DType:
        return arrays.dtype_of(tensor)

    def dims_of(self, tensor: Any) -> Dims:
        return tuple(None if math.isnan(size) else size for size in tensor.shape)


def _run_by_chunk(call: BoundCall, inputs: Sequence[Any]) -> Any:
    """An array over the batch axes, each chunk of which is a tuple of the outputs."""
    binding = call.binding
    arguments: list[Any] = []
    rank = 0
    sharing: dict[int, list[tuple[str, Any, int]]] = {}
    for (name, arg), array in zip(binding.inputs.slots, inputs, strict=True):
        batch = batch_axes(arg, array.ndim) if binding.op_def.is_batched else range(0)
        if not binding.op_def.is_batched and array.npartitions > 1:
            raise ValidationError(
                f"input {name} is a Dask array of {array.npartitions} chunks, but the op is not "
                "declared .batched(), so a chunk of its result may depend on every one of them. "
                f"If {name} fits in memory, pass {name}.rechunk(-1)"
            )
        arguments += _joined(array, batch), _index(name, array.ndim, batch)
        rank = max(rank, len(batch))
        for axis in batch:
            if array.shape[axis] != 1:
                sharing.setdefault(batch.stop - axis, []).append((name, array, axis))
    for inputs_along_axis in sharing.values():
        _require_aligned(inputs_along_axis)
    task = _Task(call.op, binding.inputs.lengths, dict(binding.attrs), call.label)
    return da.blockwise(
        task.run,
        _index("", rank, range(rank)),
        *arguments,
        meta=np.empty((0,) * rank, object),
        name=_unique_name(call.op),
    )


def _require_aligned(inputs: Sequence[tuple[str, Any, int]]) -> None:
    """Chunks of unknown sizes along a shared axis would be paired, and broadcast, one by one."""
    is_split = any(array.numblocks[axis] > 1 for _, array, axis in inputs)
    if not is_split or len({(array.name, axis) for _, array, axis in inputs}) == 1:
        return
    for name, array, axis in inputs:
        if math.isnan(array.shape[axis]):
            raise ValidationError(
                f"input {name} has chunks of unknown sizes along axis {axis}, so they cannot be "
                f"lined up with those of the other inputs. Pass {name}.compute_chunk_sizes()"
            )


def _index(name: str, rank: int, batch: range) -> list[str]:
    """A label for each axis. Batch axes line up from the right, and no other is shared."""
    return [
        f"...{batch.stop - axis}" if axis in batch else f"{name} {axis}" for axis in range(rank)
    ]


def _joined(array: Any, batch: range) -> Any:
    """Chunked along the batch axes alone, into chunks that are no larger if that can be done."""
    if all(count == 1 or axis in batch for axis, count in enumerate(array.numblocks)):
        return array
    size = math.prod(array.chunksize) * array.itemsize
    split = "auto" if size > 0 and not array.dtype.hasobject else None  # an unknown size is NaN
    chunks = {axis: split if axis in batch else -1 for axis in range(array.ndim)}
    return array.rechunk(chunks, block_size_limit=size if split else None)


def _unique_name(op: Op) -> str:
    """Not a hash of the call, which a new kernel or an op with state would outdate."""
    return f"{op.name}-{uuid.uuid4().hex}"


HANDLER = _DaskHandler()
