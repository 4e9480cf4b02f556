"""The kinds of value that ops take besides data, and the module whose HANDLER takes each.

Most of those modules lie in higher layers, so this table is the one way in which a call goes up.
"""

from __future__ import annotations

from opforge.support.classes import derives_from

DATA = "opforge.core.eager"
TAPE = "opforge.core.tape"
UNSAVED = "opforge.core.unsaved"
WRAPPED = "opforge.core.wrapped"
GRAPH = "opforge.graph.handler"
TORCH = "opforge.bridges.torch.handler"
JAX = "opforge.bridges.jax.handler"
TENSORFLOW = "opforge.bridges.tensorflow.handler"
KERAS = "opforge.bridges.keras"
DASK = "opforge.bridges.dask"

_CLASSES = {
    TAPE: ["opforge.core.tape.Tracer"],
    UNSAVED: ["opforge.core.unsaved.Unsaved"],
    WRAPPED: ["opforge.array_api.Array"],
    GRAPH: ["opforge.graph.node.Value"],
    KERAS: ["keras.Variable", "keras.KerasTensor"],
    TORCH: ["torch.Tensor"],
    JAX: ["jax.Array", "jax.core.Tracer"],
    TENSORFLOW: ["tensorflow.Variable"],
    DASK: ["dask.array.Array"],
}


def kind_of(cls: type) -> str:
    """DATA stands for arrays, Tensors and literals, and for all that no op takes."""
    # TensorFlow's tensors have no one base class, and a wrapper above may pass for one of them.
    otherwise = TENSORFLOW if hasattr(cls, "__tf_tensor__") else DATA
    return next((kind for kind, paths in _CLASSES.items() if derives_from(cls, *paths)), otherwise)
