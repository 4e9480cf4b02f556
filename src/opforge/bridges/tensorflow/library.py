"""TensorFlow's tensors, as kernels get them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import tensorflow as tf

from opforge.bridges.tensorflow import tensors
from opforge.bridges.tensorflow.namespace import NAMESPACE
from opforge.core.call import BoundCall
from opforge.data import dtypes
from opforge.data.dtypes import DType
from opforge.data.frameworks import Framework
from opforge.data.libraries import CPU, Library
from opforge.dispatch import describing
from opforge.errors import ValidationError

_ALIGNMENT = 64  # with less, one of TensorFlow's kernels would end the process


class _TensorFlow(Framework):
    __slots__ = ()

    def dtype_of(self, array: Any) -> DType:
        return dtypes.as_dtype(tf.as_dtype(array.dtype).name)

    def dims_of(self, array: Any) -> tuple[Any, ...] | None:
        return tensors.dims_of(array)

    def native(self, dtype: DType) -> Any:
        if dtype not in tensors.TYPES:
            raise ValidationError(f"TensorFlow cannot hand a Python kernel {dtype} tensors")
        return tensors.TYPES[dtype]

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        return tf.zeros(shape, self.native(dtype))

    def copy(self, array: Any) -> Any:
        return tf.identity(array)

    def stop_gradient(self, tensor: Any) -> Any:
        return tf.stop_gradient(tensor)

    def linking_obstacle(self, call: BoundCall, *, is_saved: bool) -> str:
        """A graph may lack sizes, which its op must then check by itself."""
        if is_saved and call.label:
            return "has a label, which a built library leaves out"
        parent = call.op.parent
        if is_saved and parent and (parent.parent or not parent.kernel_table.compiled_kernels):
            return "is in no built library, since its op has no compiled kernel there"
        if call.binding.op_def.is_stateful and not is_saved:
            return "has state, of which a native op would have its own copy"
        kernel = call.op.kernel_table.compiled_kernels[0]
        reason = describing.obstacle((call.op.parent or call.op).binder, kernel)
        return reason and f"cannot be checked without Python, since {reason}"

    def borrow(self, array: Any, owner: Library) -> Any:
        dtype = self.native(owner.dtype_of(array))
        if owner is not CPU:
            return tf.experimental.dlpack.from_dlpack(
                owner.copy(owner.contiguous(array)).__dlpack__()
            )
        is_dense = array.flags.c_contiguous and array.ctypes.data % _ALIGNMENT == 0
        if not (is_dense and array.flags.writeable and (dtype.is_floating or dtype.is_integer)):
            return tf.constant(array, dtype)
        # NumPy exports only its own types, so the rest cross as integers.
        bits = (
            array
            if array.dtype.kind in "fiu" and array.dtype.isbuiltin == 1
            else array.view(f"i{array.itemsize}")
        )
        tensor = tf.experimental.dlpack.from_dlpack(bits.__dlpack__())
        return tensor if bits is array else tf.bitcast(tensor, dtype)

    def for_guests(self, types: Sequence[DType]) -> AbstractContextManager[Any]:
        scope: AbstractContextManager[Any] = tf.init_scope()
        return scope


@functools.cache
def on(device: str) -> Framework:
    def to_numpy(tensor: Any) -> Any:
        return tensors.to_array(tensor, library.dtype_of(tensor))

    def is_same(a: Any, b: Any) -> bool:
        return a is b

    library = _TensorFlow(
        device,
        tf.Tensor,
        NAMESPACE,
        tensors.as_tensor,
        to_numpy,
        may_share_memory=is_same,
        framework="tensorflow",
    )
    return library


def library_of(inputs: Sequence[Any]) -> Framework:
    """A graph is placed only when it runs, and then on a GPU if there is one."""
    if tf.executing_eagerly():
        is_on_gpu = any("GPU" in getattr(x, "device", "") for x in inputs)
    else:
        is_on_gpu = bool(tf.config.get_visible_devices("GPU"))
    return on("cuda" if is_on_gpu else "cpu")
