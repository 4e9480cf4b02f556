import numpy as np
import pytest

import opforge as of
from declaring import declare, raises
from graph_files import run


@pytest.mark.parametrize("dtype", ["resource", "variant"])
def test_nodes_that_pass_handles_come_back(reload, dtype):
    registry = of.Registry()
    create = declare(name="Create", outputs=[f"h: {dtype}"], registry=registry)
    size = declare(name="Len", inputs=[f"h: {dtype}"], outputs=["n: int64"], registry=registry)
    create.kernel(lambda: of.Handle("abc"))
    size.kernel(lambda h: np.int64(len(h.value)))
    with of.Graph() as graph:
        size(create(), name="made")
        size(of.placeholder(dtype, name="h"), name="fed")
    assert run(reload(graph, registry=registry), ["made", "fed"], {"h": of.Handle("a")}) == [3, 1]


@pytest.mark.parametrize(
    "build",
    [
        lambda handle: of.constant(handle, name="table"),
        lambda handle: declare(inputs=["h: resource"])(handle, name="table"),
        lambda handle: declare(attrs=["a: list(tensor) = []"])(a=[1, handle], name="table"),
    ],
)
def test_a_handles_value_is_refused_and_the_old_file_stays(path, build):
    path.write_text("old")
    with of.Graph() as graph:
        build(of.Handle({}))
    with raises(of.FormatError, "node 'table", "Handle(<dict>)"):
        of.save_graph(graph, path)
    assert path.read_text() == "old"
