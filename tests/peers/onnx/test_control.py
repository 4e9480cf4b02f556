"""Branches and loops, loaded and saved, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
import torch

import opforge as of
from onnx_models import assert_same, load, parse, runtime
from opforge.formats.onnx import importer
from opforge.formats.onnx.model import MAX_NESTING

X = np.float32([[1, -2], [3, 4], [-5, 6]])
YES, NO = np.array(True), np.array(False)


def saved(graph, folder, **options):
    """ONNX Runtime on the saved graph, and opforge on that file."""
    of.save_graph(graph, folder / "saved.onnx", **options)
    return runtime(folder / "saved.onnx"), of.Session(of.load_graph(folder / "saved.onnx"))


def check(model, folder, *batches):
    """As loaded, as saved again, and as loaded from that."""
    model = parse(model) if isinstance(model, str) else model
    names, original = [info.name for info in model.graph.output], runtime(model)
    graph = load(model, folder)
    for runner in of.Session(graph), *saved(graph, folder):
        for feeds in batches:
            assert_same(runner.run(names, feeds), original.run(names, feeds))
    return graph


def test_nested_branches_read_outer_values(tmp_path):
    model = """g (bool a, bool[1] b, float[n, 2] x) => (float[k, m] y, float[n, 2] z)
        <int64[2] flat = {1, -1}> {
        twice = Add(x, x)
        y, z = If(a) <
            then_branch = g1 () => (float[] r, float[] s) <float w = {3}> {
                s = Mul(x, w)
                r = If(b) <
                    then_branch = g2 () => (float[] t) { t = Reshape(twice, flat) },
                    else_branch = g3 () => (float[] t) { t = Sub(s, twice) }
                >
            },
            else_branch = g4 () => (float[] r, float[] s) { r = Transpose(x) s = Identity(twice) }
        >
    }"""
    flags = (YES, YES[None]), (YES, NO[None]), (NO, YES[None])
    check(model, tmp_path, *({"a": a, "b": b, "x": X} for a, b in flags))


def test_a_constant_condition_leaves_only_its_branch(tmp_path):
    model = """g (float[3, 2] x) => (float[3, 2] y) <int64[1] one = {1}> {
        width = Shape<start = 1>(x) is_one = Equal(width, one)
        y = If(is_one) <
            then_branch = a () => (float[] r) { r = Squeeze(x, one) },
            else_branch = b () => (float[] r) { r = Neg(x) }
        >
    }"""
    assert [node.op.name for node in load(parse(model), tmp_path)] == ["Placeholder", "Neg"]


LOOP = """g (int64 n, bool c, float[k, 2] x) => (float[k, 2] y, float[m, 2] all, int64[j] steps)
    <float top = {{40}}, int64[1] first = {{0}}> {{
    y, all, steps = Loop({}, {}, x) <body = b (int64 i, bool go, float[?, 2] v)
        => (bool more, float[?, 2] next, float[2] row, int64 step) {{
        next = Add(v, x) peak = ReduceMax<keepdims = 0>(next) more = Less(peak, top)
        row = ReduceSum<keepdims = 0>(v, first) step = Identity(i)
    }}>
}}"""


@pytest.mark.parametrize("inputs", [("n", "c"), ('""', "c"), ("n", '""')])
def test_a_loop_ends_by_its_count_or_its_condition(inputs, tmp_path):
    starts = (3, YES), (99, YES), (0, YES), (-1, YES), (3, NO)
    check(LOOP.format(*inputs), tmp_path, *({"n": np.array(n), "c": c, "x": X} for n, c in starts))


def test_nested_loops_whose_values_grow(tmp_path):
    model = """g (int64 n, float[2] x) => (float[k] y, float[a, b] sums) {
        y, sums = Loop(n, "", x) <body = outer (int64 i, bool go, float[?] v)
            => (bool more, float[?] longer, float[?] kept) {
            more = Identity(go)
            longer, totals = Loop(n, go, v) <body = inner (int64[1] j, bool on, float[?] w)
                => (bool still, float[?] joined, float total) {
                still = Identity(on) sum = Add(i, j) item = Cast<to = 1>(sum)
                joined = Concat<axis = 0>(w, item) total = ReduceSum<keepdims = 0>(joined)
            }>
            kept = Identity(totals)
        }>
    }"""
    check(model, tmp_path, *({"n": np.array(n), "x": X[0]} for n in (0, 1, 3)))


SCAN = """g (float[2] s, float[n, 2] x, float[2, m] z)
    => (float[2] y, float[2, n] a, float[n, 2] b) {
    y, a, b = Scan(s, x, z) <
        num_scan_inputs = 2, scan_input_axes = [0, -1], scan_input_directions = [0, 1],
        scan_output_axes = [1, 0], scan_output_directions = [1, 0],
        body = g (float[2] v, float[2] p, float[2] q) => (float[2] w, float[2] t, float[2] u) {
            t = Mul(v, p) w = Add(t, q) u = Sub(w, s)
        }>
}"""


def test_a_scan_has_axes_and_directions(tmp_path):
    graph = check(SCAN, tmp_path, *({"s": X[0], "x": x, "z": x.T * 2} for x in (X, X[:1])))
    session = of.Session(graph)
    results = session.run(["y", "a", "b"], {"s": X[0], "x": X[:0], "z": X[:0].T})
    assert_same(results, [X[0], X[:0].T, X[:0]])
    with pytest.raises(of.OpForgeError, match="Reshape"):
        session.run("y", {"s": X[0], "x": X[:2], "z": X.T})


class Scripted(torch.nn.Module):
    def forward(self, x, n: int):
        for i in range(n):
            x = x * 2 if bool(x.sum() > i) else x + 3
        return x


class Squeezing(torch.nn.Module):
    def forward(self, x, n):
        return x.squeeze(1).softmax(-1).sum() + n


class Conditional(torch.nn.Module):
    def forward(self, x, n):
        return torch.cond(x.sum() > n, lambda x: x.sin(), lambda x: x * n, (x,))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("module", [Scripted, Squeezing, Conditional])
def test_as_pytorch_exports_them(module, tmp_path):
    options = {"dynamo": False, "dynamic_axes": {"x": [0, 1]}}
    if module is Conditional:
        options = {"dynamic_shapes": [{0: "rows", 1: "columns"}, None], "verbose": False}
    model = torch.jit.script(module()) if module is Scripted else module()
    example = torch.ones(3, 1 if module is Squeezing else 2), torch.tensor(2)
    torch.onnx.export(model.eval(), example, tmp_path / "m.onnx", input_names=["x", "n"], **options)
    exported = onnx.load(tmp_path / "m.onnx")
    assert {"If", "Loop"} & {node.op_type for node in exported.graph.node}
    check(exported, tmp_path, *({"x": x, "n": np.array(n)} for x in (X, X[:, :1]) for n in (0, 4)))


def nested(depth):
    """Each level has a scan output, for whose dtype its body is translated once more."""
    nodes = "y0 = Neg(x)"
    for i in range(depth):
        nodes = f"""all{i} = Loop(n, "") <body = g (int64 i{i}, bool go{i})
            => (bool on{i}, float[2] y{i}) {{ on{i} = Identity(go{i}) {nodes} }}>
            y{i + 1} = Gather(all{i}, zero)"""
    return parse(f"g (int64 n, float[2] x) => (float[2] y{depth}) <int64 zero = {{0}}> {{{nodes}}}")


def test_nesting_has_a_limit_and_takes_no_exponential_time(tmp_path):
    calls = []
    importer("Neg")(lambda x: calls.append(x) or -x)
    session = of.Session(load(nested(MAX_NESTING), tmp_path))
    assert session.run(f"y{MAX_NESTING}", {"n": 1, "x": X[0]}).tolist() == [-1, 2]
    assert len(calls) <= MAX_NESTING + 1
    with pytest.raises(of.FormatError, match=f"nested more than {MAX_NESTING} deep"):
        load(nested(MAX_NESTING + 1), tmp_path)


def test_nested_loops_that_all_change_shapes_take_no_exponential_time(tmp_path):
    nodes = "y0 = Neg(x)"
    for i in range(MAX_NESTING):
        nodes = f"""y{i + 1} = Loop(n, "", x) <body = g (int64 i{i}, bool go{i}, float[?] v{i})
            => (bool go{i}, float[?] w{i}) {{ {nodes} w{i} = Concat<axis = 0>(v{i}, y{i}) }}>"""
    with pytest.raises(of.FormatError, match="take too long to settle"):
        load(parse(f"g (int64 n, float[2] x) => (float[?] y{MAX_NESTING}) {{ {nodes} }}"), tmp_path)


def branching(nodes, initializers="", functions=""):
    graph = f"""g (bool c, float[2] x) => (float[2] y) {{ y = If(c) <
        then_branch = a () => (float[2] r) {initializers} {{ {nodes} }},
        else_branch = b () => (float[2] s) {{ s = Neg(x) }}
    > }}"""
    return parse(graph, functions=functions)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("r = Neg(absent)", r"If \(node 'y'\) reads 'absent', which nothing defines"),
        ("r = Neg(y)", "cycle"),
        ("r = Not(x)", r"If \(node 'y'\): in then_branch: Not \(node 'r'\)"),
        ("r = Shape(x)", "int64.* from if_true, but float32"),
    ],
)
def test_a_malformed_body(nodes, message, tmp_path):
    with pytest.raises(of.FormatError, match=message):
        load(branching(nodes), tmp_path)


def test_max_bytes_covers_bodies(tmp_path):
    model = branching(
        "k = Constant<value = float[2] {1, 2}>() r = Add(k, w)", "<float[2] w = {3, 4}>"
    )
    load(model, tmp_path, max_bytes=16)
    with pytest.raises(of.FormatError, match="past the limit of 15"):
        load(model, tmp_path, max_bytes=15)


def test_a_body_may_call_a_local_function_that_has_defaults(tmp_path):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    leaky = header + "F <a: float = 0.5> (x) => (y) { y = LeakyRelu<alpha: float = @a>(x) }"
    graph = load(branching("r = local.F(x)", functions=leaky), tmp_path)
    assert of.Session(graph).run("y", {"c": True, "x": X[0]}).tolist() == [1, -1]


def test_loading_runs_no_loop(tmp_path):
    model = """g () => (float y) <float x = {1}> {
        y = Loop("", "", x) <body = b (int64 i, bool go, float v) => (bool go, float v) {}>
    }"""
    assert "StatelessWhile" in {node.op.name for node in load(parse(model), tmp_path)}


def check_saved(build, folder, *batches):
    with of.Graph() as graph:
        n, x = of.placeholder("int32", [], "n"), of.placeholder("float32", [None, 2], "x")
        of.ops.identity(build(n, x), name="y")
    session = of.Session(graph)
    for runner in saved(graph, folder, outputs="y"):
        for n in batches:
            feeds = {"n": np.array(n, np.int32), "x": X}
            assert_same(runner.run(["y"], feeds), session.run(["y"], feeds))


def test_saving_a_loop_with_a_branch_and_a_call(tmp_path):
    total = of.trace(lambda x, axis: of.ops.cumsum(x, axis), ("float32", [None, 2]), ("int32", []))

    def build(n, x):
        def step(i, v):
            return i + 1, of.cond(i % 2 > 0, lambda v: v * x, lambda v: total(v, 1), v)

        return of.while_loop(lambda i, v: i < n, step, (0, x))[1]

    check_saved(build, tmp_path, 0, 1, 4)


@pytest.mark.parametrize("count", [1, 5])
def test_saving_a_case(count, tmp_path):
    branches = [of.trace(lambda x, k=k: x + k, ("float32", [None, 2])) for k in range(count)]
    case = of.get_op("StatelessCase")
    check_saved(
        lambda n, x: case(n, [x], Tout=["float32"], branches=branches)[0], tmp_path, *range(-1, 7)
    )


@pytest.mark.parametrize("reads_back", [False, True])
def test_saving_lists_that_a_loop_fills_in_any_order(reads_back, tmp_path):
    def build(n, x):
        rows = of.ops.tensor_list_from_tensor(x, [2])

        def step(i, items):
            row = of.ops.tensor_list_get_item(items if reads_back else rows, i % 3, [2], "float32")
            item = row + of.ops.cast(i + 1, "float32")
            return i + 1, of.ops.tensor_list_set_item(items, i * 2 % 4, item)

        empty = of.ops.tensor_list_reserve([2 if reads_back else -1], 4, "float32")
        _, items = of.while_loop(lambda i, items: i < n, step, (0, empty))
        return of.ops.tensor_list_stack(items, [2], "float32") + x[0]

    check_saved(build, tmp_path, 0, 1, 5)


@pytest.mark.parametrize("has_rank", [True, False])
@pytest.mark.parametrize("stated", ["constant", "computed", "in part"])
@pytest.mark.parametrize("reader", ["stack", "get_item"])
def test_saving_a_list_keeps_its_element_shape_after_no_steps(reader, stated, has_rank, tmp_path):
    ops = of.ops

    def build(n, x):
        first, last = {
            "constant": (-1, [3, 2]),
            "computed": (ops.shape(x), -1),
            "in part": ([3, -1], [-1, 2]),
        }[stated]

        def step(i, items):
            sizes = ops.shape(x) + ops.minimum(i, 0)  # which no inference can follow
            item = ops.reshape(x, sizes if has_rank else sizes[: i + 2])
            return i + 1, ops.tensor_list_set_item(items, i, item)

        empty = ops.tensor_list_reserve(first, 4, "float32")
        _, items = of.while_loop(lambda i, items: i < n, step, (0, empty))
        if reader == "stack":
            return ops.shape(ops.tensor_list_stack(items, last, "float32"))
        return ops.reshape(ops.tensor_list_get_item(items, 1, last, "float32"), [-1])

    check_saved(build, tmp_path, 0, 2)


@pytest.mark.parametrize("is_lowered", [False, True])
def test_saving_a_keras_lstm(is_lowered, tmp_path):
    import keras
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    keras.utils.set_random_seed(0)
    both_ways = keras.layers.Bidirectional(keras.layers.LSTM(3, return_sequences=True))
    model = keras.Sequential([keras.Input([None, 2]), both_ways, keras.layers.LSTM(4)])
    traced = tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec([None, None, 2]))
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=is_lowered)
    (tmp_path / "m.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    x = np.stack([X, -X / 2])
    runners = saved(
        of.load_graph(tmp_path / "m.pb", outputs=None if is_lowered else "Identity"), tmp_path
    )
    assert [info.name for info in runners[0].get_outputs()] == ["Identity"]
    for runner in runners:
        assert_same(runner.run(["Identity"], {"x": x}), [model(x).numpy()])


def test_a_weight_that_both_branches_use_is_saved_once(tmp_path):
    with of.Graph() as graph:
        flag, weight = of.placeholder("bool", []), of.constant(np.arange(999.0))
        of.cond(flag, lambda: weight + 1, lambda: weight * 2)
    of.save_graph(graph, tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_size < 1.5 * weight.constant.nbytes


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda n, x: of.ops.shape(of.ops.tensor_list_from_tensor(x, [2])), "holds a Handle"),
        (lambda n, x: of.cond(n > 0, lambda: of.ops.cumprod(x, 0), lambda: x), "Cumprod"),
    ],
)
def test_what_cannot_be_saved_is_refused(build, message, tmp_path):
    with pytest.raises(of.FormatError, match=message):
        check_saved(build, tmp_path)
