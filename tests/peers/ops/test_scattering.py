"""The ops that index by tuples, reorder or list tensors, against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

import opforge as of
from tensorflow_comparison import NUMERICALLY, assert_same, both_refuse, compare, random_array

NONE = np.int32([])
IGNORE = {"bad_indices_policy": "IGNORE"}


def data(*shape, dtype="float32"):
    return random_array(np.random.default_rng(shape), shape, dtype)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "complex64", "int64", "bool", "string"])
def test_each_kind_of_dtype(dtype):
    x, row = data(3, 2, dtype=dtype), data(1, 2, dtype=dtype)
    compare("GatherNd", x, [[2], [0], [2]])
    compare("TensorScatterUpdate", x, [[2]], row)
    compare("ScatterNd", [[2]], row, [3, 2])
    compare("Roll", x, 1, 0)
    compare("ReverseSequence", x, np.int64([2, 1, 0]), seq_dim=1)
    compare("ShapeN", [x, row], out_type="int64")
    if dtype != "complex64":
        compare("Unique", np.tile(x.ravel(), 2), gradients=False)


@pytest.mark.parametrize(
    ("name", "inputs", "attrs"),
    [
        ("GatherNd", (data(3, 4, 2), np.int64([[[2, 3]], [[0, 1]]])), {}),
        ("GatherNd", (data(3, 4), [1, 2]), {"gradients": NUMERICALLY}),
        ("GatherNd", (data(3), np.int16([[1], [1]])), {"gradients": NUMERICALLY}),
        ("GatherNd", (data(2), np.zeros((3, 0), np.int32)), {"gradients": NUMERICALLY}),
        ("GatherNd", (data(0), np.zeros((0, 1), np.int32)), {}),
        ("GatherNd", (data(3, 2), [[3], [1], [-1]]), {**IGNORE, "gradients": NUMERICALLY}),
        ("ScatterNd", ([[[1, 0], [1, 0]]], data(1, 2, 3), [2, 1, 3]), {}),
        ("ScatterNd", (np.zeros((0, 1), np.int64), data(0, 2), np.int64([3, 2])), {}),
        ("ScatterNd", ([[1], [1]], [True, True], [3]), {}),
        ("ScatterNd", ([[1], [1]], ["a", "b"], [3]), {}),
        ("ScatterNd", ([[1], [-1], [3]], data(3), [3]), {**IGNORE, "gradients": NUMERICALLY}),
        ("TensorScatterUpdate", (data(3, 2), [[[2, 1], [0, 0]]], data(1, 2)), {}),
        ("TensorScatterUpdate", (data(3), [[1], [1]], data(2)), {"gradients": NUMERICALLY}),
        (
            "TensorScatterUpdate",
            (data(3), [[4], [1]], data(2)),
            {**IGNORE, "gradients": NUMERICALLY},
        ),
        ("TensorScatterMax", (data(3, 2), [[1], [1], [0], [1]], data(4, 2)), {}),
        ("TensorScatterMax", ([1.0, 2.0], [[1], [1], [0]], [2.0, 2.0, -np.inf]), {}),
        ("TensorScatterMin", (data(3, 2), [[1, 0], [1, 0], [0, 1]], data(3)), {}),
        ("UnsortedSegmentProd", (data(4, 2), [2, 0, 2, -1], 4), {}),
        ("UnsortedSegmentProd", ([0.0, 2.0, 0.0, 3.0, 0.0], [0, 0, 1, 1, 1], 2), {}),
        ("Roll", (data(3, 4), np.int64([5, -2, 1]), [1, 0, -1]), {}),
        ("Roll", (data(3), NONE, NONE), {}),
        ("Roll", (data(0, 2), 3, np.int64(0)), {}),
        ("ReverseSequence", (data(4, 2, 3), [4, 0, 3]), {"seq_dim": 0, "batch_dim": 2}),
        ("ReverseSequence", (data(0, 2), NONE), {"seq_dim": 1}),
        ("Unique", ([np.nan, -0.0, 0.0, np.nan, 1.0],), {"gradients": False}),
        ("Unique", (NONE,), {"out_idx": "int64"}),
        ("BroadcastArgs", ([0, 1, 3], [2, 1]), {}),
        ("BroadcastArgs", (np.int64([]), np.int64([4])), {}),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_call(name, inputs, attrs):
    compare(name, *inputs, **attrs)


@pytest.mark.parametrize(
    ("name", "inputs", "attrs", "message"),
    [
        ("GatherNd", (data(3, 2), [[0, 2]]), {}, "index [0, 2] is outside shape [3, 2]"),
        ("GatherNd", (data(3), [[-1]]), {}, "index [-1] is outside"),
        ("GatherNd", (data(3), [[0, 0]]), {}, "tuples of 2 indices do not fit"),
        ("GatherNd", (data(3), 1), {}, "indices is a scalar"),
        ("ScatterNd", ([[3]], data(1), [3]), {}, "index [3] is outside"),
        ("ScatterNd", ([[1]], data(2), [3]), {}, "updates has shape [2]"),
        ("TensorScatterUpdate", (data(3, 2), [[1]], data(1, 1)), {}, "updates has shape [1, 1]"),
        ("Roll", (data(3), [1], 0), {}, "shift has shape [1], but axis"),
        ("Roll", (data(3), 1, 1), {}, "axis 1 is out of range"),
        ("ReverseSequence", (data(1, 3), [4]), {"seq_dim": 1}, "a length is 4"),
        ("ReverseSequence", (data(1, 3), [-1]), {"seq_dim": 1}, "a length is -1"),
        ("ReverseSequence", (data(2, 3), [1]), {"seq_dim": 1}, "1 lengths for a batch of 2"),
        ("ReverseSequence", (data(1, 3), [1]), {"seq_dim": -1}, "count from the start"),
        ("Unique", (data(2, 2),), {}, "[2, 2]"),
        ("BroadcastArgs", ([2], [3]), {}, "do not broadcast"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_bad_call(name, inputs, attrs, message):
    assert message in str(both_refuse(name, *inputs, **attrs))


def test_the_gradient_of_unique_goes_to_the_first_of_equals():
    dx = of.grad(lambda x: of.ops.unique(x).y * [1.0, 2.0, 3.0])(np.float32([7, 3, 7, 5, 3]))
    assert dx.tolist() == [1, 2, 0, 3, 0]


def list_program(call, seed):
    """What some random calls on one list read from it, up to the first that is refused."""
    rng = np.random.default_rng(seed)

    def shape():
        return np.int32([-1, [-1], [2], [2], [2]][rng.integers(5)])

    def item(*count):
        return rng.normal(size=(*count, rng.choice([2, 2, 2, 2, 2, 3]))).astype(np.float32)

    read, typed = [], {"element_dtype": "float32"}
    try:
        if rng.integers(2):
            held = call("FromTensor", tensor=item(3), element_shape=shape())
        else:
            held = call("Reserve", element_shape=shape(), num_elements=3, **typed)
        for _ in range(3):
            given = {"input_handle": held, "index": int(rng.choice([0, 1, 2, 2, 4]))}
            grows = bool(rng.integers(4))
            held = call("SetItem", **given, item=item(), resize_if_index_out_of_bounds=grows)
            given = {"input_handle": held, "element_shape": np.int32(-1), **typed}
            read.append(call("Length", input_handle=held))
            read.append(call("GetItem", **given, index=int(rng.integers(3))))
        read.append(call("Stack", **given, num_elements=int(rng.choice([-1, -1, 3]))))
    except (of.OpForgeError, tf.errors.OpError):
        pass
    return list(map(np.asarray, read))


def test_lists():
    def ours(name, **keywords):
        return of.get_op(f"TensorList{name}")(**keywords)

    def theirs(name, **keywords):
        return getattr(tf.raw_ops, f"TensorList{name}")(**keywords)

    lengths = set()
    for seed in range(150):
        expected = list_program(theirs, seed)
        lengths.add(len(expected))
        for found, wanted in zip(list_program(ours, seed), expected, strict=True):
            assert_same(found, wanted, label=f"seed {seed}")
    assert {0, 6, 7} <= lengths
