"""The values of a SavedModel's variables, and the key under which each is kept."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from opforge.data import arrays
from opforge.data.dtypes import DType
from opforge.errors import FormatError, require
from opforge.formats.graphdef.nodes import Port, StoredNode
from opforge.support.messages import brief, printable, shorten


class Checkpoint:
    """It is opened, and TensorFlow imported, only once a value is needed."""

    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix

    def size(self, key: str) -> int:
        if key not in self._shapes:
            raise FormatError(f"the model's variables lack {brief(key)}")
        return int(np.prod(self._shapes[key], dtype=object))

    def read(self, key: str, dtype: DType) -> Any:
        value = self._ask(self._reader.get_tensor, key)
        return arrays.snapshot(np.asarray(value, object if dtype.kind == "string" else None))

    @cached_property
    def _shapes(self) -> Any:
        return self._reader.get_variable_to_shape_map()

    @cached_property
    def _reader(self) -> Any:
        if not Path(f"{self._prefix}.index").is_file():
            raise FormatError("the model has variables, but its folder 'variables' lacks them")
        train = require("tensorflow", "tensorflow").train
        return self._ask(train.load_checkpoint, str(self._prefix))

    def _ask(self, function: Any, argument: str) -> Any:
        try:
            return function(argument)
        except (
            require("tensorflow", "tensorflow").errors.OpError,
            IndexError,
            RuntimeError,
            ValueError,
        ) as error:
            problem = printable(shorten(str(error), 400))
            raise FormatError(f"the model's variables cannot be read: {problem}") from None


def checkpoint_keys(restoring: Mapping[str, StoredNode]) -> dict[str, str]:
    """By variable. The nodes that restore a model assign to each what RestoreV2 reads."""

    def source(port: Port) -> tuple[StoredNode, int]:
        node = restoring[port.node]
        while node.op in ("Identity", "IdentityN") and port.output < len(node.inputs):
            port = node.inputs[port.output]
            node = restoring[port.node]
        return node, port.output

    keys = {}
    for node in restoring.values():
        if node.op in ("Assign", "AssignVariableOp") and len(node.inputs) == 2:
            (variable, _), (reader, index) = map(source, node.inputs)
            lists = [source(port)[0] for port in reader.inputs[1:]]
            if reader.op == "RestoreV2" and [x.op for x in lists] == ["Const", "Const"]:
                names, slices = (x.message.attr["value"].tensor.string_val for x in lists)
                if index < len(names) and not any(slices[index : index + 1]):
                    keys[variable.name] = names[index].decode(errors="replace")
    return keys


def keys_of_originals(nodes: Mapping[str, StoredNode], keys: Mapping[str, str]) -> dict[str, str]:
    """Keras 3 restores a copy of each variable, but computes with the original."""
    found = {}
    for node in nodes.values():
        if node.op == "AssignVariableOp" and len(node.inputs) == 2:
            copy, read = node.inputs[0].node, nodes.get(node.inputs[1].node)
            if copy in keys and read and read.op == "ReadVariableOp" and read.inputs:
                found[read.inputs[0].node] = keys[copy]
    return found
