"""Short ways to write a text GraphDef, and to compare graphs."""

import numpy as np

import opforge as of
from opforge.defs.values import fingerprint

FLOAT, INT32 = "type: DT_FLOAT", "type: DT_INT32"


def node(name, op, *inputs, **attrs):
    """Each attr is given as the text of an AttrValue."""
    parts = [f'name: "{name}" op: "{op}"', *(f'input: "{source}"' for source in inputs)]
    parts += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attrs.items()]
    return f"node {{ {' '.join(parts)} }}\n"


def placeholder(name, dtype=FLOAT, **attrs):
    return node(name, "Placeholder", dtype=dtype, **attrs)


def const(name, fields, shape=(), dtype="DT_FLOAT"):
    dims = " ".join(f"dim {{ size: {size} }}" for size in shape)
    tensor = f"tensor {{ dtype: {dtype} tensor_shape {{ {dims} }} {fields} }}"
    return node(name, "Const", dtype=f"type: {dtype}", value=tensor)


def contents(graph):
    """All that a graph holds, in a form that is equal only if every bit is."""
    return [
        (
            (node.name, node.op, node.label, node.device.name, node.placement, node.aliases),
            [value.name for value in node.inputs],
            [control.name for control in node.control_inputs],
            {name: attr_contents(value) for name, value in node.attrs.items()},
            [(value.dtype, value.shape) for value in node.outputs],
        )
        for node in graph
    ]


def attr_contents(value):
    if isinstance(value, tuple):
        return tuple(map(attr_contents, value))
    if not isinstance(value, of.Function):
        return fingerprint(value)
    ends = [[x.name for x in row] for row in (value.inputs, value.outputs, value.effects)]
    return repr(value), ends, sorted(contents(value.nodes), key=lambda row: row[0][0])


def run(graph, fetch, feeds=None):
    return np.asarray(of.Session(graph).run(fetch, feeds)).tolist()
