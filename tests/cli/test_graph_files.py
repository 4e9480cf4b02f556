import io
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import opforge as of
from graph_files import FLOAT, const, node, placeholder
from opforge.cli import main

MODEL = (
    placeholder("x", shape="shape { dim { size: -1 } }")
    + node("twice", "Twice", "x")
    + node("y", "Neg", "twice", T=FLOAT)
    + const("stray", "")
)
OPS = """\
import opforge as of
Twice = of.register_op("Twice").input("x: float[n]").output("y: float[n]")
Twice.kernel(lambda x: 2 * x)
"""
RUN = "run model.pbtxt --feed x=in.npy --ops twice_op.py"


@pytest.fixture
def opforge(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("model.pbtxt").write_text(MODEL)
    Path("twice_op.py").write_text(OPS)
    np.save("in.npy", np.float32([1, 2]))
    yield lambda line: CliRunner().invoke(main, line.split(), catch_exceptions=False)
    sys.modules.pop("twice_op", None)


def rows(result):
    assert result.exit_code == 0, result.output
    return [line.split() for line in result.stdout.splitlines()]


def saved(path):
    with np.load(path) as archive:
        return {name: archive[name].tolist() for name in archive}


def test_run_writes_the_fetches(opforge):
    result = opforge(f"{RUN} --fetch y --fetch twice:0 --out result.npz")
    assert rows(result) == [["y:", "float32[2]"], ["twice:0:", "float32[2]"]]
    assert saved("result.npz") == {"y": [-2, -4], "twice:0": [2, 4]}


def test_run_prints_the_outputs_by_default(opforge):
    assert opforge(RUN).stdout == "y: float32[2]\n[-2. -4.]\n"


def test_a_feed_cuts_off_a_missing_op(opforge):
    assert "[-1. -2.]" in opforge("run model.pbtxt --feed twice=in.npy").stdout


def test_the_profile_has_a_row_for_each_op(opforge):
    table = {row[0]: row[1:] for row in rows(opforge(f"{RUN} --profile"))[4:]}
    assert {op: row[0] for op, row in table.items()} == {"Twice": "1", "Neg": "1", "total": "2"}
    assert table["total"][-1] == "100.0%"


def test_the_plan_and_the_profile_show_what_is_run(opforge):
    with of.Graph() as graph:
        x = of.placeholder("float32", [None], name="x")
        of.ops.relu(x * 2, name="y")
    of.save_graph(graph, "chain.pb")
    command = "run chain.pb --feed x=in.npy --plan --profile"
    fused, plain = (opforge(command + option).stdout for option in ("", " --no-optimise"))
    assert (fused.count("Elementwise"), fused.count("Relu")) == (2, 0)
    assert (plain.count("Elementwise"), plain.count("Relu")) == (0, 2)


def test_results_of_any_name_and_dtype_load_without_pickle(opforge):
    with of.Graph() as graph:
        of.constant(["é", "bc"], name="file")
        of.constant([b"\xff"], name="scope/bytes")
        of.constant([1.5], "bfloat16", name="narrow")
        of.constant(b"a\0", name="nul")
        of.ops.no_op(name="effect")
    of.save_graph(graph, "odd.pb")
    fetches = "--fetch file --fetch scope/bytes --fetch narrow --fetch effect"
    rows(opforge(f"run odd.pb {fetches} --out result.npz"))
    expected = {"file": ["é", "bc"], "scope/bytes": [b"\xff"], "narrow": [1.5]}
    assert saved("result.npz") == expected
    assert "ends in NUL" in opforge("run odd.pb --fetch nul --out result.npz").stderr
    assert saved("result.npz") == expected


@pytest.mark.parametrize("stored_as", ["float32", "bfloat16"])
@pytest.mark.parametrize("fed", ["x", "y"])
def test_a_feed_of_a_dtype_that_npy_cannot_name(opforge, fed, stored_as):
    with of.Graph() as graph:
        of.ops.abs(of.ops.neg(of.placeholder("bfloat16", name="x"), name="y"), name="z")
    of.save_graph(graph, "narrow.pb")
    np.save("in.npy", np.array([-1.5], of.as_dtype(stored_as).numpy))
    assert opforge(f"run narrow.pb --feed {fed}=in.npy").stdout == "z: bfloat16[1]\n[1.5]\n"


def test_run_checks_an_assertion_that_nothing_uses(opforge):
    with of.Graph() as graph:
        x = of.placeholder("float32", name="x")
        of.ops.neg(x, name="y")
        of.ops.assert_(of.ops.all(x > 1, 0), [x], name="check")  # noqa: PT009
    of.save_graph(graph, "checked.pb")
    result = opforge("run checked.pb --feed x=in.npy")
    assert (result.exit_code, "assertion failed" in result.stderr) == (1, True)
    np.save("in.npy", np.float32([2]))
    assert opforge("run checked.pb --feed x=in.npy").stdout == "y: float32[1]\n[-2.]\n"


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (npy(np.float64([1])), "input 'x' is float64, but the file has float32"),
        (npy(np.float32([[1]])), "has shape [1, 1], but must have [?]"),
        (npy(np.array([{}])), "in.npy is not a .npy file of plain data"),
        (npy(np.float32([1, 2]))[:-1], "in.npy is not a .npy file"),
        (npy(np.float32([1])).replace(b"(1,)", b"(1,'"), "in.npy is not a .npy file"),
        (b"1,2\n", "in.npy is not a .npy file"),
    ],
    ids=["dtype", "shape", "pickle", "truncated", "header", "csv"],
)
def test_a_bad_feed(opforge, content, message):
    Path("in.npy").write_bytes(content)
    result = opforge(RUN)
    assert result.exit_code == 1
    assert message in result.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run model.pbtxt --feed x=in.npy", 'of.register_op("Twice")'),
        ("run model.pbtxt --ops twice_op.py", "(node 'x'): it must be fed"),
        ("run absent.pb", "absent.pb"),
        (f"{RUN} --feed in.npy", "write NAME=FILE.npy"),
        (f"{RUN} --feed x=in.npy", "'x' is given twice"),
        (f"{RUN} --fetch yy", "no node 'yy'"),
        (f"{RUN} --out model.pbtxt", "must end in .npz"),
        (f"{RUN} --fetch stray --max-bytes 3", "limit of 3"),
        ("inspect .", "a folder"),
        ("draw model.pbtxt --out model.pbtxt", "must end in one of .svg"),
    ],
)
def test_a_bad_command(opforge, line, message):
    result = opforge(line)
    assert result.exit_code != 0
    assert message in result.stderr
    assert Path("model.pbtxt").read_text() == MODEL


def test_inspect_works_while_ops_are_missing(opforge):
    lines = rows(opforge("inspect model.pbtxt"))
    assert lines[0] == ["GraphDef", "(producer", "0),", "4", "nodes"]
    assert lines[2:7] == [
        ["Input", "Type"],
        ["x", "float32[?]"],
        [],
        ["Output", "Type"],
        ["y", "float32", "from", "Neg"],
    ]
    assert ["Neg", "1"] in lines
    assert ["Twice", "1,", "missing"] in lines
    assert ['of.register_op("Twice")'] in lines
    assert "missing" not in opforge("inspect model.pbtxt --ops twice_op.py").stdout


def test_inspect_neither_expands_constants_nor_obeys_names(opforge):
    tensor = "tensor { dtype: DT_FLOAT tensor_shape { dim { size: 1099511627776 } } }"
    Path("odd.pbtxt").write_text(node(r"[red]\033[2J", "My", table=tensor))
    lines = rows(opforge("inspect odd.pbtxt"))
    assert [r"[red]\x1b[2J", "from", "My"] in lines
    assert ['.attr("table:', 'tensor")'] in lines


def test_draw(opforge):
    source = opforge("draw model.pbtxt --input twice=float32 --output y").stdout
    assert source.startswith("digraph")
    assert ("Neg" in source, "stray" in source) == (True, False)


@pytest.mark.needs(program="dot")
def test_draw_renders_a_picture(opforge):
    rows(opforge("draw model.pbtxt --ops twice_op.py --out model.svg"))
    assert ">Twice<" in Path("model.svg").read_text()


def test_draw_without_graphviz_still_writes_source(opforge, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "Install Graphviz" in opforge("draw model.pbtxt --output x --out x.png").stderr
    rows(opforge("draw model.pbtxt --output x --out x.dot"))
    assert Path("x.dot").read_text().startswith("digraph")


def test_sizes_are_shown_and_checked_by_name(opforge):
    with of.Graph() as graph:
        x, z = (of.placeholder("float32", ["batch"], name) for name in "xz")
        of.ops.add(x, z, name="y")
    of.save_graph(graph, "named.pb")
    assert ["x", "float32[batch]"] in rows(opforge("inspect named.pb"))
    np.save("short.npy", np.float32([1]))
    result = opforge("run named.pb --feed x=in.npy --feed z=short.npy")
    assert result.exit_code == 1
    assert "'batch' is 2" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [("", "cannot be printed or stored"), ("--feed h=in.npy", "no .npy file can hold")],
)
def test_run_neither_feeds_nor_fetches_a_handle(opforge, options, message):
    Path("model.pbtxt").write_text(placeholder("h", "type: DT_RESOURCE"))
    result = opforge(f"run model.pbtxt {options}")
    assert result.exit_code == 1
    assert f"'h' is a resource, so its value is a Handle, which {message}" in result.stderr
