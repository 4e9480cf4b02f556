"""A call becomes the nodes of its function, which later passes can fold and fuse."""

from typing import Any

import opforge as of
from opforge.optimiser import rewrite
from opforge_ops import control


@rewrite(control.PartitionedCall, stage="identities")
def inline_call(node: of.Node) -> Any:
    function = node.attrs["f"]
    if not _surely_fit(function.inputs, node.inputs):
        return None
    with node.graph:  # or its ops on constants would run now, however large
        return control.results(function.inline, node.inputs)


def _surely_fit(parameters: tuple[of.Value, ...], args: tuple[of.Value, ...]) -> bool:
    """Whether no feed could break the signature, which the function's nodes would not notice."""
    sizes: dict[Any, Any] = {}
    for parameter, arg in zip(parameters, args, strict=True):
        wanted, given = parameter.shape.named_dims, arg.shape.named_dims
        if wanted is not None and given is None:
            return False
        for size, found in zip(wanted or (), given or (), strict=False):
            if isinstance(size, str) and size not in sizes:
                sizes[size] = found
            elif size is not None and (found is None or found != sizes.get(size, size)):
                return False
    return True
