"""How commit d399510 wrote the files in this folder. They are never written again.

It ran in this folder, with `tests` on the path, as `python - < write_files.py`. A script that is
read in that way has no path for the files to record.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import torch

import opforge as of
import released
from opforge.bridges import to_torch

MODULES = ["", ".bridges", ".formats.onnx", ".optimiser", ".testing"]


def write_interface():
    groups = {"opforge" + name: released.names_in("opforge" + name) for name in MODULES}
    groups |= {"standard ops": released.standard_ops(), "commands": released.commands()}
    rows = [[group, *item] for group, names in groups.items() for item in names.items()]
    Path("interface.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def by_value(ops, name):
    op = of.register_op(name, registry=of.Registry()).attr("T: {float, double}")
    return op.input("x: T").output("y: T").shape_fn(ops.same_shape).check(ops.is_vector)


def example_graph(ops):
    with of.Graph() as graph:
        x = of.placeholder("float32", [None, 2], name="x")
        with of.name_scope("layer"):
            y = ops.Scale(x, np.float32([1, 10]), factor=3, name="y")
        is_valid = of.get_op("Assert")(of.ops.all(x >= 0, [0, 1]), ["negative"])
        with of.control_dependencies([is_valid]):
            total = of.ops.sum(of.ops.relu(y - 4), 1, name="total")
        of.ops.identity(of.gradients(total, x), name="dx")
        ops.Scale.using("plus 100")(x, np.float32([1, 1]), name="labelled")
        graph.add_alias("alias", total)
    for node in graph:  # those of the gradient were made in the installed package
        node.made_at = node.made_at._replace(file=Path(node.made_at.file).name)
    return graph


def caught(function, *args):
    try:
        function(*args)
    except of.OpForgeError as error:
        return error


def write_pickles(ops):
    with_kernels, with_rule, with_parts = (by_value(ops, f"Cube{i}") for i in range(3))
    with_kernels.kernel(ops.cube, T="float")
    with_kernels.kernel(ops.same_shape, label="same", priority=1)
    with_kernels.gradient_kernel(ops.cube_gradient)
    with_rule.kernel(ops.cube)
    with_rule.gradient(ops.cube_gradient)
    with_parts.decomposition(ops.cube_parts)
    ops.Extended.kernel(ops.cube)
    ops.Extended.gradient_kernel(ops.cube_gradient)
    graph = example_graph(ops)
    objects = {
        "op by name": ops.Scale,
        "op in a registry": ops.Halve,
        "op extended by a script": ops.Extended,
        "op with kernels": with_kernels,
        "op with a rule": with_rule,
        "op with a decomposition": with_parts,
        "gradient op": ops.Scale.gradient_op,
        "standard op": of.ops.relu,
        "registry": ops.registry,
        "namespace": ops.registry.ops,
        "op def": ops.Kinds.op_def,
        "outputs": ops.Kinds([np.float32([1, 2])]),
        "tensor": of.Tensor([[1.5, 2], [3, 4]], "bfloat16"),
        "strings": of.Tensor(["a", "é"]),
        "shapes": [of.Shape([2, None]), of.Shape(None)],
        "dtype": of.as_dtype("half"),
        "graph": graph,
        "node": graph.node("layer/y"),
        "value": graph.value("total"),
        "session": of.Session(graph, without="linear"),
        "operator": of.Operator(ops.Scale, factor=5),
        "layer": of.create_layer(of.Operator("ThresholdRelu", thresh=1.0)),
        "layer of a class": of.Layer(ops.AddShift, shift=7),
        "grad": of.grad(ops.Scale, 1),
        "value and grad": of.value_and_grad(ops.cube_parts),
        "gradient context": of.GradientContext((1.0,), (2.0,), {"a": 3}, (True,)),
        "error": caught(of.Session(graph).run, "total"),
        "lookup error": caught(ops.registry.get, "Absent"),
        "report": of.check_op(ops.Halve),
        "exports": {name: getattr(of, name) for name in of.__all__ if name != "ops"},
    }
    pickles = {name: pickle.dumps(item, protocol=4) for name, item in objects.items()}
    Path("pickles.pkl").write_bytes(pickle.dumps(pickles, protocol=4))


def write_graphs(ops):
    of.save_graph(example_graph(ops), "graph.pb")
    with of.Graph() as graph:
        x = of.placeholder("float32", [2], name="x")
        y = ops.Scale.using("plus 100")(x, np.float32([1, 10]), factor=3, name="y")
        ops.Kinds([x, y], "max", [5], True, "int64", [7, None], np.float32([8, 9]), name="kinds")
    of.save_graph(graph, "custom_nodes.onnx")


def write_torch_files(ops):
    class Model(torch.nn.Module):
        def forward(self, x, w):
            y = ops.Scale(x, w, factor=3) + ops.Scale.using("plus 100")(x, w)
            total = of.ops.sum(of.ops.relu(y - 104), [0])
            return ops.Halve(total), ops.Kinds([w, w], "max", table=[8.0, 9.0]).total

    batch = {0: torch.export.Dim("batch")}
    inputs = torch.ones(3, 2), torch.ones(2)
    program = torch.export.export(Model(), inputs, dynamic_shapes=(batch, None))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it has the paths of installed packages
    torch.export.save(program, "program.pt2")
    model = torch.nn.Linear(2, 2)
    model.handle, model.native = ops.Scale, to_torch(ops.Scale, label="plus 100")
    model.weight.data, model.bias.data = torch.eye(2), torch.tensor([1.0, 10.0])
    torch.save(model, "model.pt")


write_interface()
with released.stored_ops() as module:
    for write in (write_graphs, write_torch_files, write_pickles):
        write(module)
