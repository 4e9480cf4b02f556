"""A list is a value, and yet a loop fills one in linear time."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opforge as of
from opforge import ops


def reserve(length, shape=-1):
    return ops.tensor_list_reserve(shape, length, "float32")


def put(handle, index, item, **attrs):
    return ops.tensor_list_set_item(handle, index, np.asarray(item, np.float32), **attrs)


def stack(handle, shape=-1, **attrs):
    return np.asarray(ops.tensor_list_stack(handle, shape, "float32", **attrs)).tolist()


def test_every_version_keeps_its_contents():
    rng = np.random.default_rng(0)
    versions = [(ops.tensor_list_from_tensor(np.ones(3, np.float32), []), [1.0] * 3)]
    for step in range(60):
        handle, expected = versions[rng.integers(len(versions))]
        index = int(rng.choice([rng.integers(4), rng.integers(600)]))
        expected = expected + [0.0] * (index + 1 - len(expected))
        expected[index] = step
        versions.append((put(handle, index, step, resize_if_index_out_of_bounds=True), expected))
    for handle, expected in versions:
        assert stack(handle) == expected


def test_no_write_to_an_array_reaches_a_list():
    rows, row = np.ones((2, 2), np.float32), np.full(2, 2, np.float32)
    handle = put(ops.tensor_list_from_tensor(rows, -1), 1, row)
    read = [np.asarray(ops.tensor_list_get_item(handle, i, -1, "float32")) for i in (0, 1)]
    for array in (rows, row, *read):
        array[...] = 9
    assert stack(handle) == [[1, 1], [2, 2]]


def test_a_constant_list_serves_many_runs_and_threads():
    start = put(reserve(3), 0, 5)
    with of.Graph() as graph:
        index = of.placeholder("int32", [])
        stacked = ops.tensor_list_stack(put(start, index, 7), [], "float32")
    session = of.Session(graph)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda i: session.run(stacked, {index: i % 3}).tolist(), range(60)))
    assert found == [[7, 0, 0], [5, 7, 0], [5, 0, 7]] * 20


def kept_by(steps, index_of):
    """The bytes that a list holds after so many writes, and the most that one more needs."""
    handle = put(reserve(2**31 - 1), 0, 0)
    tracemalloc.start()
    try:
        for step in range(steps):
            handle = put(handle, index_of(step), step)
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        put(handle, index_of(steps), 0)
        return kept, tracemalloc.get_traced_memory()[1] - kept
    finally:
        tracemalloc.stop()


def test_a_write_copies_no_more_of_a_longer_list():
    kept, copied = kept_by(5000, lambda step: step)
    assert kept < 5000 * 400
    assert copied < 30_000


def test_overwriting_one_item_takes_no_more_memory():
    assert kept_by(2000, lambda step: 1)[0] < 20_000


@pytest.mark.parametrize(
    ("element_shape", "item"), [([-1, 4], [None, 4]), ([], []), (-1, None), (None, [None] * 2)]
)
def test_element_shape_gives_the_shape(element_shape, item):
    with of.Graph():
        handle = of.placeholder("variant", [])
        given = of.placeholder("int32", [2]) if element_shape is None else element_shape
        assert ops.tensor_list_get_item(handle, 0, given, "float32").shape == of.Shape(item)
        stacked = ops.tensor_list_stack(handle, given, "float32", num_elements=3)
        assert stacked.shape == of.Shape([3]) + of.Shape(item)


@pytest.mark.parametrize(
    ("name", "into_list"),
    [
        ("TensorListFromTensor", lambda x: ops.tensor_list_from_tensor(x, -1)),
        ("TensorListSetItem", lambda x: ops.tensor_list_set_item(reserve(1), 0, x)),
    ],
)
def test_a_derivative_through_a_list_is_refused(name, into_list):
    def through(x):
        return x + ops.tensor_list_stack(into_list(x), -1, "float32")

    x = np.ones(2, np.float32)
    with pytest.raises(of.ValidationError, match=name):
        of.grad(through)(x)
    with pytest.raises(of.ValidationError, match=name):
        of.jvp(through, (x,), (x,))
    with of.Graph(), pytest.raises(of.ValidationError, match=name):
        of.gradients(through(fed := of.placeholder("float32", [2])), fed)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: reserve(-1), "num_elements is -1, but must not be negative"),
        (lambda: reserve(1, 2), "element_shape is 2, but must be -1 or a vector"),
        (lambda: ops.tensor_list_reserve(-1, 1, "variant"), "a list cannot hold Handles"),
        (lambda: put(reserve(2), 2, 0), r"index 2 is outside \[0, 2\)"),
        (lambda: put(reserve(2), -1, 0, resize_if_index_out_of_bounds=True), "index -1 is outside"),
        (lambda: put(reserve(2, [3]), 0, [1]), r"shape \[1\], but the list is for \[3\]"),
        (lambda: ops.tensor_list_set_item(reserve(1), 0, 1), "int32, but the list holds float32"),
        (lambda: stack(reserve(2)), "no item is set, so element_shape must give every size"),
        (lambda: stack(reserve(2), [], num_elements=3), "3, but the list has 2 items"),
        (lambda: stack(put(reserve(2), 1, [1]), [2]), r"item 1 has shape \[1\], and not \[2\]"),
        (lambda: stack(of.Handle([])), "which no TensorList op made"),
    ],
)
def test_a_bad_call_is_refused(call, message):
    with pytest.raises(of.OpForgeError, match=message):
        call()
