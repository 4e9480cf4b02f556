import contextlib
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import opforge as of
from declaring import declare
from opforge.publishing.snapshots import dump_snapshot, load_snapshot

# Users keep such files for years. Never regenerate these; add another for a new version.
VERSION_1 = Path(__file__).with_name("snapshot_v1.json")
VERSION_2 = Path(__file__).with_name("snapshot_v2.json")


def declarations():
    registry = of.Registry()
    pool = (
        of.register_op("Vision>Pool", registry=registry)
        .attr("T: {half, float} = float")
        .attr("N: int >= 0")
        .attr("k: int32 >= 1 <= 7 = 2")
        .attr("rank: {1, 2} = 1")
        .attr("eps: float > 0 < inf = 1e-6")
        .attr("pads: list(int >= 0) >= 2 <= 4 = [0, 1]")
        .attr("mode: {'max', 'mëan'} = 'max'")
        .input("x: T[..., n, 4]")
        .input("masks: N * bool[_]")
        .output("y: T[..., n // k + 1]")
        .batched()
        .not_differentiable("masks")
    )
    fill = (
        of.register_op("Fill", registry=registry)
        .attr("L: list(type) = [int8, string]")
        .attr("size: shape = [-1, 3]")
        .attr("value: tensor = {dtype: DT_INT32 tensor_shape: [2] int_val: [1, 2]}")
        .attr("missing: float = nan")
        .attr("exact: bool = false")
        .attr("f: func")
        .input("target: Ref(float)")
        .output("values: L")
        .stateful()
        .deprecated(3, "Use Pool")
    )
    return {op.name: op.op_def for op in (pool, fill)}


def test_a_snapshot_of_version_1_still_opens():
    assert load_snapshot(VERSION_1.read_bytes()) == declarations()


def declarations_of_version_2():
    op = declare(
        name="Select",
        attrs=["limit: int >= 1 = None"],
        inputs=["x: float[n]", "offsets: int32[n + 1]?"],
        outputs=["values: float[_k]", "first: float[min(_k, 2)]"],
    )
    return {op.name: op.op_def}


def test_a_snapshot_of_version_2_still_opens():
    assert load_snapshot(VERSION_2.read_bytes()) == declarations_of_version_2()


def test_each_version_is_still_written_as_it_was():
    assert dump_snapshot(declarations().values()) == VERSION_1.read_text()
    assert dump_snapshot(declarations_of_version_2().values()) == VERSION_2.read_text()


@pytest.mark.parametrize(
    ("version", "specs"),
    [
        (1, {"inputs": ["x: resource"]}),
        (1, {"inputs": ["x: float[_k]"], "outputs": ["y: float[_k, _k + 1, _]"]}),
        (2, {"attrs": ["k: int = None"]}),
        (2, {"inputs": ["x: float?"]}),
        (2, {"inputs": ["x: float[n, n + 1]"]}),
        (2, {"inputs": ["x: float[n]"], "outputs": ["y: float[1 + 2 * max(n, 1)]"]}),
        (2, {"outputs": ["y: float[_k]"]}),
    ],
)
def test_a_file_has_the_lowest_version_that_holds_its_ops(version, specs):
    op_def = declare(**specs).op_def
    text = dump_snapshot([of.OpDef("A"), op_def, of.OpDef("Z")])
    assert (json.loads(text)["version"], load_snapshot(text.encode())["My"]) == (version, op_def)


def test_the_docs_of_arguments_are_left_out():
    op = of.register_op("My").attr("k: int", doc="A").input("x: half", doc="B")
    bare = declare(attrs=["k: int"], inputs=["x: half"], outputs=["y: half"])
    assert dump_snapshot([op.output("y: half", doc="C").op_def]) == dump_snapshot([bare.op_def])


def test_what_is_written_reads_back():
    assert load_snapshot(dump_snapshot(declarations().values()).encode()) == declarations()


def test_neither_order_nor_docs_change_the_file():
    a, b = of.OpDef("A"), of.OpDef("B")
    assert dump_snapshot([a, b]) == dump_snapshot([b, of.OpDef("A", doc="Reworded.")])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_opens(encoding):
    content = VERSION_1.read_text().replace("\n", "\r\n").encode(encoding)
    assert load_snapshot(content) == declarations()


def snapshot(**fields):
    return json.dumps({"format": "opforge-snapshot", "version": 1, "ops": []} | fields).encode()


DAMAGED = {
    "empty": (b"", "not valid JSON"),
    "cut short": (snapshot()[:-3], "not valid JSON"),
    "binary": (b"\x80\xff\x01", "not valid JSON"),
    "deep": (b"[" * 100_000, "not valid JSON"),
    "other JSON": (b"[1]", "did not write it"),
    "newer": (snapshot(version=3, ops=None), "version 3, but .* up to version 2. Upgrade"),
    "no version": (snapshot(version=True), "its version is True"),
    "no ops": (snapshot(ops={}), 'no list under "ops"'),
    "no name": (snapshot(ops=[{}]), "'name' is missing"),
    "twice": (snapshot(ops=[{"name": "A"}] * 2), "two ops are called A"),
    "type_attr": (
        snapshot(ops=[{"name": "A", "input_arg": [{"name": "x", "type_attr": 1}]}]),
        "1 is not the name of an attr",
    ),
    "infinite": (snapshot(ops=[{"name": "A", "deprecation": {"version": 1e999}}]), "not a valid"),
}


@pytest.mark.parametrize(("content", "message"), DAMAGED.values(), ids=DAMAGED)
def test_a_damaged_file_is_refused(content, message):
    with pytest.raises(of.FormatError, match=message):
        load_snapshot(content)


def places(data):
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


@given(st.data(), st.sampled_from([None, True, -1, 1e999, 10**30, "", "x", [], [[]], {}, {"": 1}]))
def test_any_damage_is_refused_or_can_be_compared(draws, junk):
    data = json.loads(draws.draw(st.sampled_from([VERSION_1, VERSION_2])).read_text())
    candidates = list(places(data))
    container, key = candidates[draws.draw(st.integers(0, len(candidates) - 1))]
    container[key] = junk
    loaded = {}
    with contextlib.suppress(of.FormatError):
        loaded = load_snapshot(json.dumps(data).encode())
    current = declarations() | declarations_of_version_2()
    for old in loaded.values():
        new = current.get(old.name, old)
        assert all(isinstance(change, str) for change in of.breaking_changes(old, new))
